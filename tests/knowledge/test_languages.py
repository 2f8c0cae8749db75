"""How text is split and folded. The sentences are model-written."""

import unicodedata
from itertools import count

import pytest
from hypothesis import given, settings, strategies

from knowledge import documents, index, markup, ranking, words
from knowledge.documents import Document
from knowledge.excerpts import CLOSE, OPEN
from knowledge.query import Query

# A page that says to back up the database before deploying, one on another subject, a word, and a question.
LANGUAGES = {
    "Chinese": ("部署之前请先备份数据库。", "我们的仓库在周末关闭。", "数据库", "如何备份数据库\uff1f"),
    "Japanese": (
        "デプロイの前にデータベースをバックアップしてください。",
        "倉庫は週末に閉まります。",
        "データベース",
        "データベースをバックアップする方法は\uff1f",
    ),
    "Korean": (
        "배포하기 전에 데이터베이스를 백업하세요.",
        "창고는 주말에 닫습니다.",
        "데이터베이스",
        "데이터베이스는 언제 백업하나요?",
    ),
    "Thai": ("ก่อนติดตั้งให้สำรองฐานข้อมูลเสมอ", "โกดังปิดในวันหยุด", "ฐานข้อมูล", "จะสำรองฐานข้อมูลได้อย่างไร"),
    "Hindi": ("तैनाती से पहले फ़ाइलों की प्रतिलिपि बनाएँ।", "गोदाम रविवार को बंद रहता है।", "फाइल", "फ़ाइल की प्रतिलिपि कैसे बनाएं?"),
    "Arabic": ("اِنْسَخْ قاعِدَةَ البَياناتِ قبل النشر.", "المستودع مغلق في العطلة.", "بيانات", "كيف أنسخ قاعدة البيانات؟"),
    "Hebrew": ("יש לבצע גִּבּוּי של מסד הנתונים לפני פריסה.", "המחסן סגור בשבת.", "גבוי", "איך לבצע גבוי של מסד הנתונים?"),
    "Russian": (
        "Перед развёртыванием сохраните копию базы данных.",
        "Склад закрыт по выходным.",
        "развертывание",
        "Как сохранить копию базы?",
    ),
    "Greek": (
        "Κρατήστε αντίγραφο της βάσης δεδομένων.",
        "Το γραφείο κλείνει νωρίς.",
        "ΒΑΣΗ",
        "Πώς κρατάω αντίγραφα της βάσης;",
    ),
    "Turkish": (
        "İstanbul'daki veritabanını önce yedekleyin.",
        "Depo hafta sonu kapalı.",
        "İstanbul",
        "ISTANBUL veritabanini nasil yedekleyin?",
    ),
    "Vietnamese": (
        "Hãy sao lưu dữ liệu trước khi triển khai.",
        "Kho đóng cửa cuối tuần.",
        "du lieu",
        "Làm thế nào để sao lưu dữ liệu?",
    ),
    "German": (
        "Größere Datenbanken müssen gesichert werden.",
        "Das Lager ist zu.",
        "GRÖSSERE",
        "Wie werden die Datenbanken gesichert?",
    ),
}
_numbers = count()


def search(pages, query):
    with index.opened(f"languages{next(_numbers)}") as db:
        for definition in documents.TABLES.values():
            db.execute(f"CREATE {definition}")
        for number, text in enumerate(pages):
            documents.replace(db, str(number), [Document("wiki", f"p{number}", "", "v", "", text)])
        ranked = ranking.Ranking(db, Query.parse(query), ["wiki"])
        return [ranked.found(each) for each in ranked.best()]


def numbers(pages, query):
    return [int(each.document["name"][1:]) for each in search(pages, query)]


@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize("language", LANGUAGES)
def test_a_word_and_a_question_find_their_page(language, form):
    pages = [unicodedata.normalize(form, text) for each in LANGUAGES.values() for text in each[:2]]
    page, _, word, question = LANGUAGES[language]
    own = 2 * list(LANGUAGES).index(language)
    assert numbers(pages, word)[0] == own
    assert numbers(pages, f'"{page}"') == [own]
    best = search(pages, question)[0]
    assert best.document["name"] == f"p{own}"
    assert best.matched >= 0.5  # or Ask would not take it
    assert best.words >= 2


@pytest.mark.parametrize(
    ("text", "query", "marked"),
    [
        ("部署之前请先备份数据库", "数据库", "数据库"),
        ("请备份数据\n库", '"数据库"', "数据 库"),
        ("我的猫很胖", "猫", "猫"),
        ("我的猫", "猫", "猫"),
        ("请使用Docker部署吧", '"使用 docker 部署"', "使用Docker部署"),
        ("ﾃﾞｰﾀﾍﾞｰｽを使う", "データベース", "ﾃﾞｰﾀﾍﾞｰｽ"),
        ("In İstanbul", "istanbul", "İstanbul"),
        ("Diyarbak\u0131r", "DIYARBAKIR", "Diyarbak\u0131r"),
        ("The \ufb01le", "\uff26\uff29\uff2c\uff25", "\ufb01le"),
        ("A data\u00adbase", "database", "data\u00adbase"),
        ("Port \u0668\u0660", "80", "\u0668\u0660"),
        ("كتاب", "\u06a9تاب", "كتاب"),
        ("Łódź", "lodz", "Łódź"),
        ("Use GitHub Actions", '"github actions"', "GitHub Actions"),
        ("Call получитьДанные", "данные", "получитьДанные"),
    ],
)
def test_another_form_of_a_word_finds_and_marks_it(text, query, marked):
    (found,) = search([text], query)
    assert found.excerpt.partition(OPEN)[2].partition(CLOSE)[0] == marked


def test_a_question_in_another_language_finds_other_forms_of_its_words():
    assert numbers(["Eine Sicherung", "Alle Datenbanken", "Nichts"], "Wo ist die Datenbank?") == [1]


@pytest.mark.parametrize(("text", "query"), [("काम", "कम"), ("ป่า", "ป้า"), ("мой", "мост"), ("バス", "パス")])
def test_a_mark_that_makes_another_word_counts(text, query):
    assert search([text], query) == []


@pytest.mark.parametrize("quoted", ['"{}"', "“{}”", "„{}“", "« {} »", "「{}」"])
def test_a_quoted_phrase_must_be_there(quoted):
    pages = ["The state of the art", "The art of the state, and an otter", "A state of\nthe **art** otter"]
    assert sorted(numbers(pages, quoted.format("state of the art"))) == [0, 2]
    assert numbers(pages, quoted.format("state of the art") + " otter") == [2, 0]


def test_a_stray_quotation_mark_makes_no_phrase():
    assert numbers(["A board of 7 by 5"], '5" by 7" "board') == [0]


def test_markdown_is_plain_in_an_excerpt_and_a_links_address_is_still_found():
    text = "## An *otter*\n\n> - [Eats](https://fish.example/a_(b)) `a*b`, ~~not~~ __x__<br>\n\n| A | B |\n|--|--|\n"
    (found,) = search([text], "fish.example")
    assert found.excerpt == "An otter Eats a*b, not x A · B"


@settings(max_examples=300, deadline=None)
@given(strategies.text() | strategies.text("[]()*_`#|<>&;\n -=ab\\"), strategies.sampled_from(markup.Form))
def test_any_text_keeps_its_offsets_and_gives_the_tokens_that_are_indexed(text, form):
    shown = markup.blanked(text, form)
    assert [each == "\n" for each in shown] == [each == "\n" for each in text]
    assert " ".join(token.text for token in words.located(shown)[0]) == words.columns(shown)[0]


@pytest.mark.parametrize("wrap", ["\n", "  \n", "\n    "])
def test_a_word_is_found_where_a_line_without_spaces_was_wrapped(wrap):
    (found,) = search([f"请先备份数据{wrap}库和日志"], '"数据库"')
    assert found.excerpt == f"请先备份{OPEN}数据 库{CLOSE}和日志"
