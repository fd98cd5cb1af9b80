from django.contrib import admin

from statichart_timers.admin import TimerHostAdminMixin

from .models import Purchase


@admin.register(Purchase)
class PurchaseAdmin(TimerHostAdminMixin, admin.ModelAdmin):
    raw_id_fields = ["visit"]
