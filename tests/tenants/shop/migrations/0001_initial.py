from django.db import migrations, models


def key():
    return "id", models.BigAutoField(primary_key=True)


def text(name):
    return name, models.TextField(default="")


class Migration(migrations.Migration):
    operations = [
        migrations.CreateModel("Basket", [key(), text("note")]),
        migrations.CreateModel("Invoice", [key(), text("state")]),
        migrations.CreateModel(
            "Ticket", [key(), text("chart_states"), text("chart_status"), text("chart_data")]
        ),
    ]
