from django.db import migrations

from statichart_timers.operations import RenameChartState, RenameTimerEvent


class Migration(migrations.Migration):
    dependencies = [("shop", "0001_initial")]
    operations = [
        migrations.RenameModel("Basket", "Order"),
        RenameTimerEvent("order", "lapse", "expire"),
        RenameChartState("ticket", "open", "waiting"),
    ]
