"""The admin, through Django's test client."""

import html
import re

from django.utils.html import strip_tags

LIST = "/admin/statichart_timers/timerjob/"


def page_of(job):
    return f"{LIST}{job.pk}/change/"


def words(response):
    """What a reader sees."""
    assert response.status_code == 200
    return " ".join(html.unescape(strip_tags(response.text.replace("><", "> <"))).split())


def told(response):
    return list(map(str, response.context["messages"]))


def scopes(client, **query):
    return [job.scope for job in client.get(LIST, query).context["cl"].result_list]


def ask(client, action, jobs, query="", **more):
    form = {"action": action, "index": 0, "_selected_action": [job.pk for job in jobs], **more}
    return client.post(LIST + query, form, follow=True)


def agree(client, question, **more):
    """Submit the confirmation's form, as a browser would."""
    url, form = re.search(
        r'<form id="timers-page"[^>]* action="(.*?)">(.*?)</form>', question.text, re.DOTALL
    ).groups()
    fields = {k: html.unescape(v) for k, v in re.findall(r'name="(\w+)" value="(.*?)"', form)}
    return client.post(html.unescape(url), fields | more, follow=True)
