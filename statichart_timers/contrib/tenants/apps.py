from django.apps import AppConfig, apps
from django.core.checks import register
from django.db.models.signals import post_delete, pre_save

__all__ = ["TimerTenantsConfig"]


class TimerTenantsConfig(AppConfig):
    """Gives each django-tenants schema timers of its own."""

    name = "statichart_timers.contrib.tenants"
    label = "statichart_timers_tenants"  # many projects have an app called "tenants"

    def ready(self) -> None:
        from django_tenants.utils import get_tenant_model

        from .._internals import tenancy
        from ._apps import check_shared
        from ._renaming import cancel_timers, follow_schema_name
        from ._schemas import SchemaTenancy

        tenancy.current = SchemaTenancy()
        register(check_shared, "statichart_timers")
        for model in apps.get_models():
            if issubclass(model, get_tenant_model()):  # a proxy sends signals of its own
                pre_save.connect(follow_schema_name, sender=model)
                post_delete.connect(cancel_timers, sender=model)
