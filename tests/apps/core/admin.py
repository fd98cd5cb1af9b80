from django.contrib import admin

from statichart_timers.admin import TimerHostAdminMixin

from .models import Device


@admin.register(Device)
class DeviceAdmin(TimerHostAdminMixin, admin.ModelAdmin):
    pass
