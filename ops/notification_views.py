"""A person's choice of mails, and a project's webhooks."""

from django import forms
from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from core.accounts.callers import Caller
from core.accounts.people import Actor
from core.web.pages import project_page, show, warning_of_failure
from ocxlib.errors import OcxError

from . import notification_queue, topics, webhooks
from .models import Notification, Preference

_FOR_A_PERSON = topics.OTHERS | {
    topics.MENTION: "Someone mentions you in a change",
    topics.REVIEW: "A change needs your review",
    topics.RELEASE: "A release waits that you may accept",
    topics.OUTAGE: "An app whose releases you may accept is not healthy",
}


class _WebhookForm(forms.Form):
    url = forms.CharField(
        label="Address",
        max_length=2000,
        widget=forms.URLInput({"placeholder": "https://example.org/hook"}),
        help_text="OCX posts signed JSON to it.",
    )
    topics = forms.MultipleChoiceField(choices=topics.ALL.items(), error_messages={"required": "Tick at least one."})


@project_page
def choices(request: HttpRequest, actor: Actor) -> HttpResponse:
    if request.method == "POST":
        chosen = {each: each in request.POST.getlist("topics") for each in topics.ALL}
        Preference.objects.update_or_create(login=actor.login, defaults={"topics": chosen})
        messages.success(request, "Your choices are saved.")
        return redirect("notifications")
    projects = [
        (each, notification_queue.address_of(each.project, actor.login)) for each in Caller(actor.login).actors()
    ]
    context = {
        "groups": {
            "Runs that you asked for, or that your check-in started": topics.OF_RUNS,
            "Your team": _FOR_A_PERSON,
        },
        "chosen": notification_queue.topics_of(actor.login),
        "sends_mail": bool(settings.EMAIL_HOST),
        "addresses": [(each.project, address, each.can("a")) for each, address in projects],
    }
    return show(request, actor, "ops/notifications.html", context)


@project_page
def webhook_list(request: HttpRequest, actor: Actor) -> HttpResponse:
    webhooks.check_admin(actor)
    form, made = _WebhookForm(request.POST if request.method == "POST" else None), None
    if form.is_valid():
        try:  # the key is in this answer alone
            made, form = webhooks.add(actor, **form.cleaned_data), _WebhookForm()
        except OcxError as error:
            form.add_error("url", str(error))
    calls = Notification.objects.filter(channel=Notification.WEBHOOK).defer("content").order_by("pk")
    context = {
        "form": form,
        "made": made,
        "groups": {"Runs": topics.OF_RUNS, "Changes and apps": topics.OTHERS},
        "chosen": form["topics"].value() if form.is_bound else [*topics.DEFAULT_OF_RUNS, *topics.OTHERS],
        "rows": [(each, calls.filter(to=each.id).last()) for each in webhooks.of(actor.project.name)],
    }
    return show(request, actor, "ops/webhooks.html", context, 400 if form.errors else 200)


@project_page
@require_POST
def webhook_test(request: HttpRequest, actor: Actor) -> HttpResponse:
    with warning_of_failure(request):
        notification_queue.add_test(actor, request.POST.get("id", ""))
        messages.success(request, "A ping is on its way. Reload this page to see how it went.")
    return redirect("webhooks", actor.project.name)


@project_page
@require_POST
def webhook_remove(request: HttpRequest, actor: Actor) -> HttpResponse:
    with warning_of_failure(request):
        webhooks.remove(actor, request.POST.get("id", ""))
        messages.success(request, "The webhook is removed.")
    return redirect("webhooks", actor.project.name)
