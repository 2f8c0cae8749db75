"""A small Django app, as a team would write it: PostgreSQL, migrations, a worker and a WebSocket."""

SETTINGS = """
import os
from urllib.parse import urlsplit

SECRET_KEY = "for the test"
ALLOWED_HOSTS = os.environ["OCX_APP_HOSTS"].split(",")
INSTALLED_APPS = ["shop"]
ROOT_URLCONF = "shop.urls"
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
url = urlsplit(os.environ["DATABASE_URL"])
DATABASES = {"default": {"ENGINE": "django.db.backends.postgresql", "NAME": url.path[1:], "USER": url.username,
                         "PASSWORD": url.password, "HOST": url.hostname, "PORT": url.port}}
"""
URLS = """
from pathlib import Path
from django.http import JsonResponse
from django.urls import path
from .models import Order

def orders(request):
    if request.method == "POST":
        Order.objects.create(item=request.POST["item"])
    return JsonResponse({"version": Path("version").read_text(), "orders": list(Order.objects.order_by("id").values())})

urlpatterns = [path("", orders)]
"""
ASGI = """
from pathlib import Path
from django.core.asgi import get_asgi_application

django = get_asgi_application()

async def application(scope, receive, send):
    if scope["type"] != "websocket":
        return await django(scope, receive, send)
    await receive()
    await send({"type": "websocket.accept"})
    while text := (await receive()).get("text"):
        await send({"type": "websocket.send", "text": f"{text} from {Path('version').read_text()}"})
"""
WORKER = """
import time
import django

django.setup()
from shop.models import Order

while True:
    for order in Order.objects.filter(packed=False):
        Order.objects.filter(pk=order.pk).update(packed=True)
        print("packed", order.item)
    time.sleep(0.1)
"""
MODELS = """
from django.db import models

class Order(models.Model):
    item = models.TextField()
    packed = models.BooleanField(default=False)
"""
FIRST_MIGRATION = """
from django.db import migrations, models

class Migration(migrations.Migration):
    operations = [migrations.CreateModel("Order", [("id", models.AutoField(primary_key=True)),
        ("item", models.TextField()), ("packed", models.BooleanField(default=False))])]
"""
SECOND_MIGRATION = """
from django.db import migrations, models

class Migration(migrations.Migration):
    dependencies = [("shop", "0001_orders")]
    operations = [migrations.AddField("order", "price", models.IntegerField(db_default=5))]
"""
PYTHON = ".venv/bin/python"
APP = {
    "serve": "service",
    "build": "install",
    "command": ["sh", "-c", f"exec {PYTHON} -m uvicorn shop.asgi:application --port $PORT --no-access-log"],
    "workers": {"packer": [PYTHON, "worker.py"]},
    "migrate": [PYTHON, "-m", "django", "migrate"],
    "env": {"DJANGO_SETTINGS_MODULE": "shop.settings"},
    "secrets": ["DATABASE_URL"],
    "preview_secrets": ["DATABASE_URL"],
    "health": "/",
    "health_seconds": 120,
}
PACKAGES = ("django", "asgiref", "sqlparse", "psycopg", "psycopg-binary", "uvicorn", "websockets")


def first(requirements):
    files = {"settings.py": SETTINGS, "urls.py": URLS, "asgi.py": ASGI, "models.py": MODELS, "__init__.py": ""}
    files |= {"migrations/__init__.py": "", "migrations/0001_orders.py": FIRST_MIGRATION}
    own = {f"shop/{name}": text for name, text in files.items()}
    return own | {"worker.py": WORKER, "version": "one", "requirements.txt": requirements}


def second(requirements):
    models = MODELS + "    price = models.IntegerField(db_default=5)\n"
    changed = {"shop/models.py": models, "shop/migrations/0002_price.py": SECOND_MIGRATION, "version": "two"}
    return first(requirements) | changed
