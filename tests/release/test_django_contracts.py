"""Facts about Django's private transaction state that `_worker/transaction.py` leans on."""

import pytest
from django.db import IntegrityError, close_old_connections, connections, transaction
from django.db.transaction import TransactionManagementError

from tests.apps.core.models import Device

pytestmark = [pytest.mark.pairing, pytest.mark.django_db(transaction=True)]


@pytest.fixture
def connection():
    """The wrapper itself. `django.db.connection` is a proxy for it."""
    return connections["default"]


def test_run_on_commit_lists_triples_in_order_and_one_that_is_removed_does_not_run(connection):
    ran = []
    first, second = (lambda: ran.append(1)), (lambda: ran.append(2))
    with transaction.atomic():
        transaction.on_commit(first)
        transaction.on_commit(second, robust=True)
        assert [callback for _, callback, _ in connection.run_on_commit] == [first, second]
        del connection.run_on_commit[1:]
    assert (ran, connection.run_on_commit) == ([1], [])


def test_run_on_commit_loses_only_the_callbacks_of_a_block_that_rolls_back(connection):
    with transaction.atomic():
        transaction.on_commit(list)
        with transaction.atomic():
            transaction.on_commit(dict)
            transaction.set_rollback(True)
        assert [callback for _, callback, _ in connection.run_on_commit] == [list]


@pytest.mark.parametrize("savepoint", [True, False])
def test_an_inner_block_is_forgotten_by_cutting_atomic_blocks_and_savepoint_ids(
    savepoint, connection
):
    with transaction.atomic():
        blocks, savepoints = len(connection.atomic_blocks), len(connection.savepoint_ids)
        transaction.atomic(savepoint=savepoint).__enter__()
        Device.objects.create()
        assert len(connection.atomic_blocks) == blocks + 1
        assert len(connection.savepoint_ids) == savepoints + 1
        del connection.atomic_blocks[blocks:], connection.savepoint_ids[savepoints:]
    assert (connection.in_atomic_block, connection.get_autocommit()) == (False, True)
    connection.close()
    assert Device.objects.count() == 1


def test_a_swallowed_error_sets_needs_rollback_and_clearing_it_lets_the_block_commit(connection):
    with transaction.atomic():
        device = Device.objects.create()
        savepoint = connection.savepoint()
        connection.validate_no_broken_transaction()
        with pytest.raises(IntegrityError):
            Device.objects.create(pk=device.pk)
        assert connection.needs_rollback is True
        with pytest.raises(TransactionManagementError):
            connection.validate_no_broken_transaction()
        connection.needs_rollback = False
        transaction.savepoint_rollback(savepoint)
    assert Device.objects.count() == 1


def test_close_old_connections_ends_a_transaction_unless_the_instance_hides_the_method(
    connection, monkeypatch
):
    with transaction.atomic():
        Device.objects.create()
        close_old_connections()
    assert Device.objects.count() == 0

    monkeypatch.setitem(vars(connection), "close_if_unusable_or_obsolete", lambda: None)
    with transaction.atomic():
        Device.objects.create()
        close_old_connections()
    assert Device.objects.count() == 1
