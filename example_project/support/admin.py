from django.contrib import admin

from statichart_timers.admin import TimerHostAdminMixin

from .models import Ticket


@admin.register(Ticket)
class TicketAdmin(TimerHostAdminMixin, admin.ModelAdmin):
    list_display = ["id", "subject", "chart_states", "escalated_at"]
