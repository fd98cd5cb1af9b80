from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("statichart_timers_charts", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name="StoredStep",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("scope", models.CharField(max_length=255)),
                ("at", models.DateTimeField()),
                ("expires_at", models.DateTimeField()),
                ("event", models.TextField(default="")),
                ("exited", models.TextField(default="")),
                ("entered", models.TextField(default="")),
                ("cause", models.CharField(max_length=20)),
            ],
            options={
                "default_permissions": (),
                "indexes": [
                    models.Index(fields=["scope", "id"], name="statichart_step_scope"),
                    models.Index(fields=["expires_at"], name="statichart_step_expiry"),
                ],
            },
        ),
    ]
