"""No loader would find these templates, since charts work without their app in `INSTALLED_APPS`."""

from pathlib import Path
from typing import Any

from django.forms import Media
from django.http import HttpRequest, HttpResponse
from django.template import Context, Engine, RequestContext, Template

from ... import _admin_internals as admin


def template(name: str) -> Template:
    text = Path(__file__).with_name("templates").joinpath(name).read_text("utf-8")
    return Engine.get_default().from_string(text)


def part(name: str, **shown: object) -> str:
    return template(name).render(Context(shown))


def page(
    name: str, model_admin: Any, request: HttpRequest, title: str, **shown: object
) -> HttpResponse:
    context = admin.admin_context(model_admin, request, title)
    context |= {"media": Media(css=admin.STYLES), **shown}
    return HttpResponse(template(name).render(RequestContext(request, context)))
