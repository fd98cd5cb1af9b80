from django.apps import AppConfig
from django.db import connections, router
from django.db.backends.signals import connection_created
from django.db.migrations.loader import MigrationLoader
from django.db.models.signals import post_migrate
from django.utils.translation import gettext_lazy as _

from ._store import routines

__all__ = ["StatichartTimersConfig"]


class StatichartTimersConfig(AppConfig):
    """The app. Django uses this class when `"statichart_timers"` is in `INSTALLED_APPS`."""

    name = "statichart_timers"
    verbose_name = _("Timers")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        from . import _checks  # noqa: F401  (registers them)
        from ._operating.errors import teach_sqlite
        from .operations._rename_model import follow_model_renames

        follow_model_renames(self)
        connection_created.connect(teach_sqlite)
        post_migrate.connect(self._install_without_migrations, sender=self)

    def _install_without_migrations(self, *, using: str, **_: object) -> None:
        """A test database that is built straight from the models needs the routines too."""
        module, _explicit = MigrationLoader.migrations_module(self.label)
        if module is None and router.allow_migrate_model(using, self.get_model("TimerJob")):
            routines.install_all(connections[using])
