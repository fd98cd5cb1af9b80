import pytest
from cryptography.fernet import Fernet
from django.core import serializers
from django.core.exceptions import ImproperlyConfigured
from hypothesis import given
from hypothesis import strategies as st

from statichart_timers import CorruptPayload
from statichart_timers._operating.errors import ErrorKind, kind_of, with_error
from statichart_timers._payload.envelope import pack
from statichart_timers.contrib.fernet import FernetCodec, reencrypt, timers_under_key
from statichart_timers.models import TimerJob
from tests.apps.plans.functions import nudge
from tests.apps.plans.models import Entry
from tests.support.checks import check_messages
from tests.support.sql import sql
from tests.support.timers import deliveries, fire, fresh, scripted, wait_for_state

pytestmark = pytest.mark.django_db

OLD, NEW = (Fernet.generate_key().decode() for _ in range(2))
SECRET = "4111 1111 1111 1111"


@pytest.fixture
def use_keys(settings):
    def use(*keys, **options):
        codec = {
            "BACKEND": "statichart_timers.contrib.fernet.FernetCodec",
            "OPTIONS": {"keys": list(keys), **options},
        }
        settings.STATICHART_TIMERS = deliveries() | {"CODEC": codec if keys or options else None}

    return use


def secret_timer(scope="s"):
    """Its delivery shows the data that it got, as the status of a discard."""
    return scripted(scope, ["discard", SECRET], caller_context={"card": SECRET})


def delivered_data(job):
    fire()
    return fresh(job).discard_status


@given(st.binary())
def test_any_bytes_come_back(plain):
    codec = FernetCodec([NEW, OLD])
    assert codec.decode(codec.encode(plain)) == plain


def test_damage_anywhere_is_told_from_an_unknown_key():
    codec = FernetCodec([NEW])
    good = codec.encode(b"data")
    for index in range(len(good)):
        for bad in (good[:index], good[:index] + bytes([good[index] ^ 1]) + good[index + 1 :]):
            with pytest.raises(CorruptPayload):
                codec.decode(bad)


def test_the_database_holds_no_plain_text_and_a_cluster_delivers_it(use_keys, start_cluster):
    use_keys(NEW)
    job = secret_timer()
    assert SECRET.encode() not in bytes(fresh(job).payload)
    assert fresh(job).effect.caller_context == {"card": SECRET}
    start_cluster()
    assert wait_for_state(job, "discarded").discard_status == SECRET


def test_a_timer_stored_before_encryption_still_fires(use_keys):
    job = secret_timer()
    assert SECRET.encode() in bytes(fresh(job).payload)
    use_keys(NEW)
    assert delivered_data(job) == SECRET


def test_the_first_key_encrypts_and_every_key_decrypts(use_keys):
    use_keys(OLD)
    old = secret_timer("old")
    use_keys(NEW, OLD)
    new = secret_timer("new")
    assert [list(timers_under_key(key)) for key in (OLD, NEW)] == [[old], [new]]
    assert [delivered_data(old), delivered_data(new)] == [SECRET, SECRET]


@pytest.mark.parametrize(
    ("keys", "text"),
    [([OLD], "Add that key"), ([], "CODEC'] is not set")],
    ids=["unknown key", "no codec"],
)
def test_a_timer_is_retried_until_its_key_is_there(use_keys, keys, text):
    use_keys(NEW)
    job = secret_timer()
    use_keys(*keys)
    fire()
    assert fresh(job).state == "retryable"
    assert text in fresh(job).last_error
    assert not any(secret in fresh(job).last_error for secret in (OLD, NEW, SECRET))

    use_keys(OLD, NEW)
    TimerJob.objects.all().make_due()
    assert delivered_data(job) == SECRET


def test_a_corrupt_payload_fails_at_once(use_keys):
    use_keys(NEW)
    job = secret_timer()
    TimerJob.objects.update(payload=bytes(job.payload)[:-20])
    fire()
    assert (fresh(job).state, fresh(job).attempts) == ("failed", 1)
    assert "CorruptPayload" in fresh(job).last_error


def test_a_payload_near_the_limit_fits_though_it_grows(use_keys):
    use_keys(NEW)
    job = TimerJob.objects.arm("s", "e", after="1h", data="x" * 1_040_000)
    assert len(fresh(job).effect.data) == 1_040_000


def test_reencrypt_frees_the_old_key_and_covers_plain_timers(use_keys):
    jobs = [secret_timer("plain")]
    use_keys(OLD)
    jobs += [secret_timer(f"old {index}") for index in range(101)]
    use_keys(NEW, OLD)
    assert reencrypt(timers_under_key(OLD)) == 101
    assert not timers_under_key(OLD).exists()
    assert reencrypt(TimerJob.objects.filter(scope="plain")) == 1
    assert timers_under_key(NEW).count() == 102
    use_keys(NEW)
    fire()
    assert {fresh(job).discard_status for job in jobs} == {SECRET}


def test_reencrypt_leaves_a_damaged_payload_and_goes_on(use_keys, caplog):
    use_keys(NEW)
    damaged, _ = secret_timer("damaged"), secret_timer()
    TimerJob.objects.filter(pk=damaged.pk).update(payload=b"v1 codec:rubbish")
    assert reencrypt(TimerJob.objects.all()) == 1
    assert bytes(fresh(damaged).payload) == b"v1 codec:rubbish"
    assert "'damaged'" in caplog.text


def test_reencrypt_keeps_a_payload_that_was_armed_meanwhile(use_keys, monkeypatch):
    use_keys(NEW)
    job = TimerJob.objects.arm("s", "e", after="1h", data="old")
    decode = FernetCodec.decode

    def arm_meanwhile(codec, encoded):
        TimerJob.objects.arm("s", "e", after="1h", data="new")
        return decode(codec, encoded)

    with monkeypatch.context() as patch:
        patch.setattr(FernetCodec, "decode", arm_meanwhile)
        assert reencrypt(TimerJob.objects.all()) == 0
    assert fresh(job).effect.data == "new"


def is_stored_in_plain():
    return SECRET in str(sql("SELECT last_error, extras FROM statichart_timers_timerjob"))


def fail_with_the_secret(clock):
    """Return the failed timer and its failure step."""
    clock.raise_errors = False
    nudge.arm("key", after="0s", data=[["throw", "OSError", SECRET]])
    return clock.advance("1m")[-2:]


def test_errors_are_encrypted_and_still_group_by_type(use_keys, timer_clock):
    use_keys(NEW)
    failed, step = fail_with_the_secret(timer_clock)
    assert not is_stored_in_plain()
    assert SECRET in failed.last_error
    assert (fresh(failed).last_error, fresh(step).failure.message) == (failed.last_error, SECRET)
    assert Entry.objects.get(kind="gave up").detail == ["key", "OSError"]
    kind = TimerJob.objects.values_list(ErrorKind(), flat=True).get(pk=failed.pk)
    assert kind == kind_of(failed.last_error) == "OSError@script.py:throw"
    assert list(TimerJob.objects.filter(with_error("OSError"))) == [failed]
    use_keys(OLD)
    assert "OSError: (encrypted) The payload is encrypted with the key" in fresh(failed).last_error


def test_no_dump_load_or_save_writes_an_error_in_plain(use_keys, timer_clock):
    use_keys(NEW)
    failed, _ = fail_with_the_secret(timer_clock)
    dump = serializers.serialize("json", TimerJob.objects.all())
    for each in serializers.deserialize("json", dump):
        each.save()
    failed.refresh_from_db()
    failed.save()
    assert (SECRET in dump, is_stored_in_plain()) == (False, False)
    assert SECRET in fresh(failed).last_error


@pytest.mark.parametrize("keys", [[], [OLD]], ids=["plain", "old key"])
def test_reencrypt_covers_errors(use_keys, timer_clock, keys):
    use_keys(*keys)
    failed, step = fail_with_the_secret(timer_clock)
    traceback, failure = failed.last_error, step.failure
    TimerJob.objects.update(payload=b"v1 plain:[null,null]")  # so only the errors need a key
    use_keys(NEW, OLD)
    assert timers_under_key(OLD).count() == 2 * len(keys)
    assert reencrypt(TimerJob.objects.all()) == 2
    assert (timers_under_key(OLD).count(), is_stored_in_plain()) == (0, False)
    use_keys(NEW)
    assert (fresh(failed).last_error, fresh(step).failure) == (traceback, failure)


@pytest.mark.parametrize("name", ["result", "checkpoint"])
def test_reencrypt_covers_results_and_checkpoints(use_keys, name):
    job = secret_timer()
    TimerJob.objects.update(**{f"stored_{name}": pack(SECRET, None, FernetCodec([OLD]))})
    use_keys(NEW, OLD)
    assert reencrypt(timers_under_key(OLD)) == 1
    use_keys(NEW)
    assert getattr(fresh(job), name) == SECRET


def test_reencrypt_needs_the_codec():
    with pytest.raises(ImproperlyConfigured, match="FernetCodec first"):
        reencrypt(TimerJob.objects.all())


@pytest.mark.parametrize("form", [str.encode, "{}\n".format, " {}\r\n".format])
def test_a_key_is_the_same_key_however_it_was_saved(form):
    assert FernetCodec([form(NEW)]).decode(FernetCodec([NEW]).encode(b"data")) == b"data"


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        (NEW, "must be a list"),
        ([], "one or more keys"),
        ([NEW, None], "keys[1] is not one Fernet key"),
        ([NEW[:-2]], "keys[0] is not one Fernet key"),
        ([f"{NEW},{OLD}"], "keys[0] is not one Fernet key"),
    ],
    ids=["no list", "none", "unset", "cut short", "two in one"],
)
def test_bad_keys_are_a_check_error_that_does_not_show_them(use_keys, keys, text):
    use_keys(keys=keys)
    [error] = check_messages()
    assert (error.id, text in error.msg) == ("statichart_timers.E002", True)
    assert NEW[:20] not in str(error)
