"""System checks. Their ids are public, and listed in the reference."""

from django.core.checks import Tags, register

from .cluster import check_cluster
from .database import check_databases, check_grants, check_relations, check_server_isolation
from .hosts import check_hosts
from .settings import check_settings
from .tenants import check_tenants

register(check_settings, "statichart_timers")
register(check_cluster, "statichart_timers")
register(check_databases, "statichart_timers")
register(check_relations, "statichart_timers")
register(check_hosts, Tags.models, "statichart_timers")
register(check_tenants, "statichart_timers")
register(check_grants, Tags.database)
register(check_server_isolation, Tags.database)
