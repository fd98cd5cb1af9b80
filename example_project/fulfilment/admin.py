from django.contrib import admin

from statichart_timers.admin import TimerHostAdminMixin

from .models import Line, Product, Purchase, Shipment


class LineInline(admin.TabularInline):
    model = Line
    extra = 0


@admin.register(Purchase)
class PurchaseAdmin(TimerHostAdminMixin, admin.ModelAdmin):
    list_display = ["id", "card", "chart_states"]
    inlines = [LineInline]


@admin.register(Shipment)
class ShipmentAdmin(TimerHostAdminMixin, admin.ModelAdmin):
    list_display = ["id", "purchase", "chart_states"]
    readonly_fields = ["purchase"]

    def has_add_permission(self, request):
        return False  # a purchase starts it


@admin.register(Product)
class ProductAdmin(admin.ModelAdmin):
    list_display = ["name", "cents", "stock"]
