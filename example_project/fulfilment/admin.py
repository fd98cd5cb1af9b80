from django.contrib import admin

from statichart_timers.admin import TimerHostAdminMixin

from .models import Payment, Purchase, Shipment


@admin.register(Purchase)
class PurchaseAdmin(TimerHostAdminMixin, admin.ModelAdmin):
    list_display = ["id", "item", "chart_states"]


@admin.register(Shipment)
class ShipmentAdmin(TimerHostAdminMixin, admin.ModelAdmin):
    list_display = ["id", "purchase", "chart_states"]
    readonly_fields = ["purchase"]

    def has_add_permission(self, request):
        return False  # a purchase starts it


@admin.register(Payment)
class PaymentAdmin(admin.ModelAdmin):
    list_display = ["id", "purchase", "cents"]
