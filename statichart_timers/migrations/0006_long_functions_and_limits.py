import django.db.models.functions.text
from django.db import migrations, models

import statichart_timers.models._fields


class Migration(migrations.Migration):
    dependencies = [
        ("statichart_timers", "0005_marks"),
    ]

    operations = [
        migrations.CreateModel(
            name="Lease",
            fields=[
                ("claim", models.BigIntegerField(primary_key=True, serialize=False)),
                ("owner", models.CharField(max_length=63)),
                ("renewed_at", statichart_timers.models._fields.InstantField()),
                ("doubted_at", statichart_timers.models._fields.InstantField(null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Pause",
            fields=[
                (
                    "delivery",
                    statichart_timers.models._fields.NameField(
                        max_length=255, primary_key=True, serialize=False
                    ),
                ),
                ("unpaused_at", statichart_timers.models._fields.InstantField(null=True)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Start",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("delivery", statichart_timers.models._fields.NameField(max_length=255)),
                ("at", statichart_timers.models._fields.InstantField()),
                ("attempts", models.IntegerField()),
                ("keep_until", statichart_timers.models._fields.InstantField()),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.RemoveConstraint(
            model_name="timerjob",
            name="statichart_timers_executing",
        ),
        migrations.RemoveIndex(
            model_name="timerjob",
            name="statichart_timers_ready",
        ),
        migrations.AddField(
            model_name="timerjob",
            name="losses",
            field=models.IntegerField(db_default=0, default=0),
        ),
        migrations.AddField(
            model_name="timerjob",
            name="progress",
            field=models.FloatField(null=True, verbose_name="progress"),
        ),
        migrations.AddField(
            model_name="timerjob",
            name="runner",
            field=statichart_timers.models._fields.NameField(
                db_default="", default="", max_length=8
            ),
        ),
        migrations.AddField(
            model_name="timerjob",
            name="stored_checkpoint",
            field=models.BinaryField(null=True),
        ),
        migrations.AddField(
            model_name="timerjob",
            name="stored_result",
            field=models.BinaryField(null=True),
        ),
        migrations.AddIndex(
            model_name="timerjob",
            index=models.Index(
                condition=models.Q(("state__in", ("scheduled", "available", "retryable"))),
                fields=["queue", "delivery", "runner", "run_at", "id"],
                name="statichart_timers_ready",
            ),
        ),
        migrations.AddConstraint(
            model_name="timerjob",
            constraint=models.UniqueConstraint(
                django.db.models.functions.text.Substr("scope", 1),
                models.Case(
                    models.When(runner="", then=models.Value("")),
                    default="send_id",
                    output_field=models.CharField(),
                ),
                condition=models.Q(("state", "executing")),
                name="statichart_timers_executing",
            ),
        ),
        migrations.AddIndex(
            model_name="pause",
            index=models.Index(
                condition=models.Q(("unpaused_at", None)),
                fields=["delivery"],
                name="statichart_timers_paused",
            ),
        ),
        migrations.AddIndex(
            model_name="start",
            index=models.Index(fields=["delivery", "at"], name="statichart_timers_starts"),
        ),
    ]
