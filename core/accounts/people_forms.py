"""The forms about other people, for the dashboard and the admin site alike."""

from typing import Any

from django import forms

from core.mirror.models import Project
from ocxlib.errors import OcxError
from ocxlib.fossil import users

from . import credentials, enrollment, links, people
from .enrollment import ROLES, Operator
from .invitations import Delivery

ROLE_NAMES = {role: role.capitalize() or "No role" for role in ROLES}
ROLES_IN_WORDS = (
    "A reader reads the code, the forum, tickets and the wiki. A developer also posts, checks in, asks for runs, "
    "merges and stages. An admin also sets up the project and accepts its releases."
)


class _RolesForm(forms.Form):
    address = forms.EmailField(label="E-mail address", max_length=254, required=False)

    def __init__(self, operator: Operator, data: Any, initial: dict[str, str]) -> None:
        super().__init__(data, initial=initial)
        self.operator = operator
        for project in operator.projects:
            self.fields[f"role_{project.name}"] = forms.ChoiceField(
                label=f"Role in {project.name}", choices=list(ROLE_NAMES.items()), required=False
            )

    def clean_address(self) -> str:
        """Fossil's contact information is free text, in which "expires" would set a date."""
        address: str = self.cleaned_data["address"]
        if users.address_in(address) != address:
            raise forms.ValidationError("OCX can mail only a plain ASCII address, such as name@example.org. Use one.")
        return address

    def roles(self) -> dict[Project, str]:
        return {project: self.cleaned_data[f"role_{project.name}"] for project in self.operator.projects}


class InvitationForm(_RolesForm):
    login = forms.CharField(max_length=100, widget=forms.TextInput({"autocapitalize": "none", "autocomplete": "off"}))
    same_person = forms.BooleanField(required=False, label="It is the same person", widget=forms.HiddenInput)
    field_order = ["login", "same_person", "address"]

    def save(self) -> Delivery | None:
        """None if the form has errors."""
        if self.is_valid():
            given = self.cleaned_data
            try:
                return self.operator.invite(given["login"], given["address"], self.roles(), given["same_person"])
            except enrollment.NamesakeExists as error:
                self.fields["same_person"].widget = forms.CheckboxInput()
                self.add_error("login", str(error))
            except OcxError as error:
                self.add_error(None, str(error))
        return None


class PersonForm(_RolesForm):
    def __init__(self, operator: Operator, account: users.User, data: Any) -> None:
        with people.open_home() as home:
            super().__init__(operator, data, {"address": users.address(home, account.login)})
        self.account = account
        theirs = credentials.of(account)
        if self.initial["address"] and theirs.invitation_digest and theirs.invited_until:
            self.fields["address"].help_text = "Changing it ends the link that they were sent. Then send a new one."
        order = ["address"]
        present = {each.project: each for each in links.named(account.login)}
        for project in operator.projects:
            order += [name := f"role_{project.name}", f"same_{project.name}"]
            if not (each := present.get(project)):
                continue
            self.initial[name] = role = enrollment.role_of(each)
            self.fields[name].disabled = bool(objection := operator.objection(each))
            if objection or (role and each.user.capabilities != ROLES[role]):
                own = f"Their capabilities are {each.user.capabilities}. Another role replaces them."
                self.fields[name].help_text = objection or own
            if not each.is_linked and not objection:
                self.fields[order[-1]] = forms.BooleanField(
                    required=False,
                    label=f"The account {account.login} in {project.name} is the same person's",
                    help_text="It then signs in with this one, and gets their next password.",
                )
        self.order_fields(order)

    def losses(self) -> list[str]:
        """The roles that would be lowered, in words."""
        ranks, changes = list(ROLES), []
        for project, role in self.roles().items():
            if ranks.index(role) < ranks.index(was := self.initial.get(f"role_{project.name}", "")):
                changes.append(f"In {project.name}: from {was} to {role or 'no role'}.")
        return changes

    def save(self) -> bool:
        same = [project for project in self.operator.projects if self.cleaned_data.get(f"same_{project.name}")]
        try:
            self.operator.change(self.account, self.cleaned_data["address"], self.roles(), same)
        except OcxError as error:
            self.add_error(None, str(error))
        return not self.errors
