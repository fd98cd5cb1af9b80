from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="ChildChart",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "chart_states",
                    models.TextField(default="", editable=False, verbose_name="active states"),
                ),
                (
                    "chart_status",
                    models.TextField(default="", editable=False, verbose_name="machine status"),
                ),
                (
                    "chart_data",
                    models.TextField(default="", editable=False, verbose_name="machine data"),
                ),
                (
                    "chart_owner",
                    models.CharField(editable=False, max_length=255, verbose_name="owner"),
                ),
                ("chart_path", models.TextField(editable=False, verbose_name="file")),
                (
                    "chart_source",
                    models.TextField(default="", editable=False, verbose_name="source"),
                ),
            ],
            options={
                "verbose_name": "child chart",
                "verbose_name_plural": "child charts",
            },
        ),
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
