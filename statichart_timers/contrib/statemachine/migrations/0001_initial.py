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
    ]
