from django.db.models import Count, F, Q

from .models import Parcel, Purchase, Result, Visit


def wrongs():
    """The rows behind each kind of wrong. Ask once no timer is left to fire."""
    results = Visit.objects.annotate(results=Count("result"))
    outlived = Q(arrived_late=True) | Q(chart_status="active", visit__is_over=True)
    return {
        "workflow: unfinished": Purchase.objects.exclude(chart_status="done"),
        "workflow: no result": results.filter(results=0, was_interrupted=False),
        "workflow: two results": results.filter(results__gt=1),
        "workflow: another visit's result": Result.objects.exclude(meant_for=F("visit_id")),
        "workflow: charged twice": Visit.objects.annotate(n=Count("charge")).filter(n__gt=1),
        "workflow: a child outlived its state": Parcel.objects.filter(outlived),
    }
