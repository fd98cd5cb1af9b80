from django.apps import AppConfig
from django.apps import apps as installed_apps
from django.apps.registry import Apps
from django.db import connections, router
from django.db.backends.signals import connection_created
from django.db.models import Model
from django.db.models.signals import post_migrate
from django.utils.translation import gettext_lazy as _

from ._store.postgresql import routines

__all__ = ["StatichartTimersConfig"]


class StatichartTimersConfig(AppConfig):
    """The app. Django uses this class when `"statichart_timers"` is in `INSTALLED_APPS`."""

    name = "statichart_timers"
    verbose_name = _("Timers")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from . import _checks  # noqa: F401  (registers them)
        from ._checks.tenants import refuse_unnamed_tenants
        from ._operating.errors import teach_sqlite
        from ._operating.sqlite_defaults import set_sqlite_defaults
        from .models._deleting import follow_deletes
        from .operations._rename_model import follow_model_renames

        follow_model_renames(self)
        follow_deletes()
        refuse_unnamed_tenants()
        connection_created.connect(teach_sqlite)
        connection_created.connect(set_sqlite_defaults)
        post_migrate.connect(self._install_routines, sender=self)

    def _install_routines(self, *, using: str, apps: Apps = installed_apps, **_: object) -> None:
        """After each `migrate`, unless that has left our table at an earlier migration."""
        today = self.get_model("TimerJob")
        migrated = apps.all_models[self.label].get("timerjob")
        if (
            migrated
            and _columns(migrated) == _columns(today)
            and router.allow_migrate_model(using, today)
        ):
            routines.install(connections[using])


def _columns(model: type[Model]) -> set[str]:
    return {field.name for field in model._meta.fields}
