from django.contrib import admin

from statichart_timers.admin import TimerHostAdminMixin

from .models import Subscription


@admin.register(Subscription)
class SubscriptionAdmin(TimerHostAdminMixin, admin.ModelAdmin):
    list_display = ["id", "email", "state", "trial_ends_at"]
    readonly_fields = ["state"]
