from django.contrib import admin

from statichart_timers.admin import TimerHostAdminMixin

from .models import Order


@admin.register(Order)
class OrderAdmin(TimerHostAdminMixin, admin.ModelAdmin):
    pass
