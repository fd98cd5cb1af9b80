"""What Django's own templates need in order to frame one of our pages."""

from typing import Any

from django.http import HttpRequest

STYLES: dict[str, Any] = {"all": ["statichart_timers/admin.css"]}


def admin_context(model_admin: Any, request: HttpRequest, title: str) -> dict[str, object]:
    request.current_app = model_admin.admin_site.name
    return {
        **model_admin.admin_site.each_context(request),
        "opts": model_admin.opts,
        "media": model_admin.media,
        "has_view_permission": True,
        "title": title,
        "original": title,  # the last of the breadcrumbs
    }
