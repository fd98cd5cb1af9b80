from django.apps import apps

if apps.is_installed("django_tenants"):  # only then can the models be imported
    from .fixtures import acme, django_db_setup, emptied, globex  # noqa: F401
