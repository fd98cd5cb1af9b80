from django.db import connections


def sql(statement, *params):
    with connections["default"].cursor() as cursor:
        cursor.execute(statement, params or None)
        return cursor.fetchall() if cursor.description else None
