import django
from django.apps import apps
from django.core.mail import send_mail

from statichart_timers import Retry, periodic

if django.VERSION >= (6,):
    from django.tasks import task
else:
    from django_tasks import task


@task(retry=Retry(attempts=5))
def send_receipt(order_id):
    order = apps.get_model("shop.Order").objects.get(pk=order_id)  # its module imports this one
    subject = f"Your receipt for {order}"
    return send_mail(subject, "Thank you.", "shop@example.com", ["customer@example.com"])


@periodic(cron="0 3 * * *", tz="Europe/Paris")
def clear_expired_orders():
    deleted, _ = apps.get_model("shop.Order").objects.filter(status="expired").delete()
    return {"deleted": deleted}
