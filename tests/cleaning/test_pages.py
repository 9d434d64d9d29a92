import gzip
import io
import sys
from pathlib import Path

import pytest
from warcio import StatusAndHeaders, WARCWriter

from molecule_assets import MoleculeError
from molecule_assets.inspection.trace import trace_line
from molecule_assets.reading.html import main_text
from tests.cleaning.texts import CHINESE, ENGLISH
from tests.support import ONE_DOMAIN, unavailable

PAGES = ONE_DOMAIN + 'raw = [{ path = "site", format = "html" }]'


def page(text, head=""):
    return (
        f"<html><head>{head}<title>Site</title><style>p {{ color: red }}</style></head><body class='has-sidebar'>"
        "<div class='top-nav'>Welcome</div><ul><li><a href='/'>Home</a><li><a href='/n'>News</a></ul>"
        f"<div class='with-sidebar'><p>{text}</p><script>track()</script></div><footer>Legal</footer></body></html>"
    )


def warc(records, *, compressed):
    writer = WARCWriter(stream := io.BytesIO(), gzip=compressed)
    writer.write_record(writer.create_warcinfo_record("a.warc", {"software": "a test"}))
    for url, kind, status, headers, body in records:
        http = status and StatusAndHeaders(status, list(headers.items()), protocol="HTTP/1.1")
        content_type = "" if status else "text/plain"
        writer.write_record(
            writer.create_warc_record(url, kind, io.BytesIO(body), http_headers=http, warc_content_type=content_type)
        )
    return stream.getvalue()


def test_a_saved_site_gives_its_pages_main_text_in_their_own_encodings(site):
    traditional, french = "渡船在天亮之前離開了碼頭。", "Le bac a quitté le port — déjà."
    site.recipe(PAGES)
    site.write("site/1.html", page(CHINESE[0] + "镕", '<meta charset="gb2312">').encode("gbk"))
    site.write("site/2.htm", page(traditional, '<meta content="text/html; charset=big5">').encode("big5"))
    site.write("site/3.php?id=1", page(french, "<meta charset=iso-8859-1>").encode("cp1252"))
    site.write("site/4.html", page(CHINESE[1], '<meta charset="gbk">').encode())
    site.write("site/5.html", page(CHINESE[2]).encode("utf-16"))
    site.write("site/6.html.gz", gzip.compress(page("".join(CHINESE[3:])).encode("gbk")))
    site.write("site/7.html", "<body><script>app()</script></body>")
    for name in ("a.css", "a.js", "a.png"):
        site.write(f"site/{name}", "body { x: y }")
    release = site.build()
    assert site.texts() == [CHINESE[0] + "镕", traditional, french, CHINESE[1], CHINESE[2], "".join(CHINESE[3:])]
    assert site.drops() == [("site/7.html", 1, "no_main_text")]
    assert any("site/a.css, site/a.js, site/a.png: each is no web page" in notice for notice in site.notices)
    assert trace_line(release, "site/2.htm", 9)[0].text == traditional


def test_lists_code_and_formulae_are_body_text():
    body = (
        "<h1>Title</h1><p>第一行\n  第二行，见<a href='a'>甲</a>和<a href='b'>乙</a>。</p>"
        "<ol><li>Open it<li>Close it</ol>"
        "<pre>if x:\n    y &lt; 1</pre><p><script type='math/tex'>a^2</script></p>"
        "<section id='comments'><h2>Comments</h2><p>They start with #.</p></section>"
    )
    lines = main_text(f"<nav>Menu</nav><main>{body}</main><div>Sign up</div>").split("\n")
    assert [line.strip() for line in lines if line] == [
        *("Title", "第一行第二行，见甲和乙。", "1. Open it", "2. Close it", "if x:", "y < 1", "$a^2$"),
        *("Comments", "They start with #."),
    ]
    assert "    y < 1" in lines


LINKED = "<a href=a>李白</a>，<a href=b>唐朝浪漫主义诗人</a>，与<a href=c>杜甫</a>齐名。"
HIDDEN_MATHS = (
    '<span style="display: none"><math><annotation encoding="application/x-tex">E=mc^2</annotation></math></span>'
)


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("10<sup>6</sup> H<sub>2</sub>O x<sup>n+1</sup> 2<sup>nd</sup> <del>9</del> 8", "10^6 H_2O x^(n+1) 2nd 8"),
        (f"It is {HIDDEN_MATHS}<img alt='E=mc^2'> and <img class=math alt='p'>.", "It is $E=mc^2$ and $p$."),
        (f"<div class=para>{LINKED}<sup>[1]</sup></div>", "李白，唐朝浪漫主义诗人，与杜甫齐名。[1]"),
        ("<div class=comment>One</div><div id=related-work>Two</div><div class=tag-cookies>3</div>", "One\nTwo\n3"),
        ("<div class=site-footer>a</div><div id=leftNav>b</div><p>Text<div class=share_buttons>c</div>", "Text"),
        ("<header><h1>Title</h1></header><h3><button>Why?</button></h3><button>Go</button>", "Title\n\nWhy?"),
        ("<main>Text<aside role=note>A note</aside></main>", "Text\nA note"),
        (f"<div aria-hidden=true>{ENGLISH[0] * 2}</div><div role=dialog>Sign in</div>", ENGLISH[0] * 2),
        ("<div style='white-space: pre-wrap'>床前\n疑是</div>一<br>二", "床前\n疑是\n一\n二"),
        ("<table><tr><th>a<th><p>b</p><tr><td>1<td>2</table>", "a | b\n1 | 2"),
        ("10<span style='vertical-align: super'>6</span> e<sup>x<sub>1</sub>+1</sup>", "10^6 e^(x_1+1)"),
        ("So <span class=katex><span class=katex-html>x2</span></span>.", "So [formula]."),
        ("<p>Text<img src=formula-1.jpg alt='The winning car'><?php echo 1; ?>", "Text"),
        ("<ol type=A><li>4<li>5</ol><p>Answer: B", "A. 4\nB. 5\n\nAnswer: B"),
        ("<ol style='list-style-type: lower-roman' start=3><li>x<li type=1>y</ol>", "iii. x\n4. y"),
        ("<ol><li value=7>x<li>y</ol><ol reversed><li>x<li>y</ol>", "7. x\n8. y\n\n2. x\n1. y"),
        ("<ol type=a start=' +26th'><li>x<li>y<li>z</ol>", "z. x\naa. y\nab. z"),
        ("<ul><li><a href=a>首页</a><li><a href=b>新闻</a></ul><footer>版权所有</footer>", ""),
    ],
)
def test_what_a_reader_would_see(html, expected):
    assert main_text(html) == expected


CASES = Path(__file__).parents[1] / "fixtures/cases/pages"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mathml_no_tex", r"The flow is $\frac{1}{2}x^{2}+\sqrt{3}$ litres."),
        ("tex_in_attribute", "The rule is $a^2+b^2$ and $z^2$ for every well."),
        ("table_empty_cell", "Area | Wells | Depth\nNorth | 3 | 12\nNorth | 5 | 7\nSouth |  | 4"),
    ],
)
def test_formulae_and_tables_keep_their_meaning(site, name, expected):
    site.recipe(PAGES)
    site.write("site/a.html", (CASES / f"{name}.html").read_bytes())
    site.build()
    assert [text.partition("\n\n")[2] for text in site.texts()] == [expected]


SQUARE = "<math><msup><mi>x</mi><mn>2</mn></msup></math>"
ANNOTATED = '<math><semantics><mi>x</mi><annotation encoding="application/x-tex">x^{2}</annotation></semantics></math>'
KATEX_DRAWING = "<span class=katex-html aria-hidden=true>x2</span>"
MATHJAX_DRAWING = (
    "<span class=MathJax_Preview>x2</span>"
    f"<span class=MathJax><nobr aria-hidden=true>x2</nobr><span class=MJX_Assistive_MathML>{SQUARE}</span></span>"
)


@pytest.mark.parametrize(
    "html",
    [
        f"<span class=katex><span class=katex-mathml>{ANNOTATED}</span>{KATEX_DRAWING}</span>",
        MATHJAX_DRAWING + "<script type=math/tex>x^{2}</script>",
        MATHJAX_DRAWING,
        f"<span class=MathJax_SVG data-mathml='{SQUARE}'><svg></svg></span>",
        f"<script type=math/mml>{SQUARE}</script>",
        f"<mjx-container><mjx-math></mjx-math><mjx-assistive-mml>{SQUARE}</mjx-assistive-mml></mjx-container>",
        "<mjx-container><mjx-math data-latex='x^{2}'></mjx-math></mjx-container>",
        f"<span class=mwe-math-element><span style='display: none'>{ANNOTATED}</span><img class=math alt=x2></span>",
        "<span class=mwe-math-element><img class=mwe-math-fallback-image-inline alt='x^{2}'></span>",
        "<span class=ztext-math data-tex='x^{2}'>x^{2}</span>",
        "<img src='//www.zhihu.com/equation?tex=x%5E%7B2%7D' alt='[公式]' eeimg=1>",
        "<img src='a.svg' alt='[公式]' data-formula='x^{2}'>",
        "<img src='https://latex.codecogs.com/png.latex?x^{2}'>",
        "<m:math><m:msup><m:mi>x</m:mi><m:mn>2</m:mn></m:msup></m:math>",
    ],
)
def test_a_formula_is_read_once_however_it_is_drawn(html):
    assert main_text(f"<p>So {html} it is.") == "So $x^{2}$ it is."


@pytest.mark.parametrize(
    ("mathml", "tex"),
    [
        ("<mroot><mi>x</mi><mn>3</mn></mroot><mo>≤</mo><mn>5</mn><mo>%</mo>", r"\sqrt[3]{x}≤5\%"),
        ("<mi>sin</mi><mo>&#x2061;</mo><mi>x</mi><mtext>其他</mtext>", r"\sin x\text{其他}"),
        (
            "<munderover><mo>∑</mo><mi>i</mi><mi>n</mi></munderover><mover><mi>v</mi><mo>→</mo></mover>",
            r"∑_{i}^{n}\vec{v}",
        ),
        ("<msup><msup><mi>a</mi><mi>b</mi></msup><mn>10</mn></msup>", "{a^{b}}^{10}"),
        ("<mo>(</mo><mfrac linethickness=0><mi>n</mi><mi>k</mi></mfrac><mo>)</mo>", r"({n \atop k})"),
        ("<mfenced open='{' close=''><mi>a</mi><mi>b</mi></mfenced>", r"\{a,b"),
        (
            "<mtable><mtr><mtd>1</mtd><mtd>2</mtd></mtr><mtr><mtd/></mtr></mtable>",
            r"\begin{matrix}1 & 2 \\ \end{matrix}",
        ),
        ("<mmultiscripts><mi>C</mi><mprescripts/><mn>6</mn><mn>14</mn></mmultiscripts>", "{}_{6}^{14}C"),
        ("<mmultiscripts><mrow><mi>a</mi><mi>b</mi></mrow><none/><mn>2</mn></mmultiscripts>", "{ab}^{2}"),
        ("<mi mathvariant=double-struck>R</mi><mphantom><mn>9</mn></mphantom>", r"\mathbb{R}"),
        ("<apply><plus/><ci>a</ci><cn>1</cn></apply>", r"\operatorname{plus}(a, 1)"),
        ("<mstack><mn>12</mn><msrow><mo>+</mo><mn>34</mn></msrow><msline/><mn>46</mn></mstack>", "12;+34;46"),
    ],
)
def test_mathml_becomes_tex(mathml, tex):
    assert main_text(f"<math>{mathml}</math>") == f"${tex}$"


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("<tr><td><td>b<td>c<tr><td>1<td>2<td>", " | b | c\n1 | 2 |"),
        ("<tr><th colspan=2>a<th>b<tr><td>1<td>2<td>3", "a | a | b\n1 | 2 | 3"),
        ("<caption>Wells</caption><tr><td colspan=2>North<tr><td>1<td>2", "Wells\nNorth\n1 | 2"),
        ("<tr><td>a<td rowspan=0>b<tr><td>1<tr><td>2", "a | b\n1 | b\n2 | b"),
        ("<tr><th>a<th>b<tr><td>1<br>2<td><table><tr><td>3<td>4<tr><td>5<td>6</table>", "a | b\n1 2 | (3, 4; 5, 6)"),
        ("<tr><th>a<th>b<tr><td>ps | less<td>$P(a | b)$", "a | b\nps \\| less | $P(a | b)$"),
        (f"<tr><th>a<th>b<tr><td>{'长' * 400}<td>2", f"a | b\n{'长' * 400} | 2"),
        ("<tr><th>a<th>b<tr><td class=share>5<td><p><a href=x>x</a> <a href=y>y</a>", "a | b\n5 | x y"),
        (f"<tr><td>a<td><p>{'长' * 400}<p>b<tr><td>c<td>d", f"a\n\n{'长' * 400}\n\nb\n\nc | d"),
    ],
    ids=["empty", "colspan", "title", "rowspan", "nested", "bar", "long", "links", "layout"],
)
def test_a_cell_stays_in_its_column(rows, expected):
    assert main_text(f"<p>The survey measured each well.<table>{rows}</table>").partition("\n\n")[2] == expected


def test_deep_nesting_gives_no_more_text_than_it_holds():
    assert len(main_text("<ul><li>x" * 3000)) < 6000


def test_a_bad_byte_or_a_server_s_default_does_not_spoil_a_page(site):
    text = "".join(CHINESE)
    site.recipe(PAGES)
    site.write("site/1.html", page(text + "?").encode().replace(b"?", b"\xe4\xb8"))
    site.write("site/2.html", page(text, "<meta charset=iso-8859-1>").encode("gbk"))
    site.write("site/3.html", bytes(range(256)))
    site.build()
    assert site.texts() == [text + "\ufffd", text] and site.drops() == [("site/3.html", 1, "not_a_page")]


@pytest.mark.parametrize(
    ("path", "body", "navigation"),
    [
        ("debian-reference/ch03.zh-cn.html", "粗略地了解 Debian 系统的启动", ["第 2 章 Debian 软件包管理", "上一页"]),
        ("debian-reference/ch03.en.html", "know roughly how the Debian system", ["Chapter 2. Debian package"]),
        ("doc/python3.11/html/library/bisect.html", "maintaining a list in sorted order", ["Previous topic", "$("]),
    ],
)
def test_debian_s_documentation(path, body, navigation):
    from resiliparse.parse.html import HTMLTree

    if not (file := Path("/usr/share", path)).exists():
        unavailable(f"{file} is not installed")
    text = " ".join(main_text(file.read_text()).split())
    assert body in text and not any(words in text for words in navigation)
    main = HTMLTree.parse(file.read_text()).body.query_selector("div.chapter, [role=main]")
    paragraphs = ["".join(one.text.split()) for one in main.query_selector_all("p, pre")]
    assert sum(len(one) for one in paragraphs if one in text.replace(" ", "")) > 0.98 * len("".join(paragraphs))


def test_pages_stay_source_code_with_a_hint(site):
    site.write("data/raw/math/a.html", page(ENGLISH[0]))
    for settings, is_hinted in (("", True), ('raw = [{ path = "data/raw/math", format = "document" }]', False)):
        site.recipe(ONE_DOMAIN + settings)
        site.build()
        assert site.texts() == [page(ENGLISH[0])]
        assert any('{ path = "data/raw/math", format = "html" }' in notice for notice in site.notices) == is_hinted


@pytest.mark.parametrize("name", ["a.warc", "a.warc.gz", "a.warc.wet.gz"])
def test_a_crawl_reads_back_with_its_urls(site, name):
    html, packed = {"Content-Type": "text/html; charset=GBK"}, gzip.compress(page(ENGLISH[0]).encode())
    in_chunks = html | {"Content-Encoding": "gzip", "Transfer-Encoding": "chunked"}
    records = [
        ("https://example.com/1", "response", "200 OK", html, page(CHINESE[0]).encode("gbk")),
        ("https://example.com/2", "response", "200 OK", in_chunks, b"%x\r\n%s\r\n0\r\n\r\n" % (len(packed), packed)),
        ("https://example.com/3", "response", "404 Not Found", html, page("Lost").encode()),
        ("https://example.com/4", "response", "200 OK", {"Content-Type": "image/png"}, b"\x89PNG"),
        ("https://example.com/5", "conversion", None, {}, f"a <b> c\n{CHINESE[1]}".encode()),
        ("https://example.com/robots.txt", "response", "200 OK", {"Content-Type": "text/plain"}, b"Disallow: /"),
        ("https://example.com/7", "response", "200 OK", html | {"Content-Length": "999"}, b"<p>The start"),
        ("https://example.com/8", "response", "200 OK", in_chunks, page("Decoded already").encode()),
    ]
    site.write(file := f"data/raw/math/{name}", warc(records, compressed=name.endswith(".gz")))
    site.recipe(ONE_DOMAIN)
    release = site.build()
    assert (
        site.texts() == [CHINESE[0], ENGLISH[0], f"a <b> c\n{CHINESE[1]}", "Decoded already"] and site.warnings() == []
    )
    assert site.drops() == [*((file, line, "not_a_page") for line in (4, 5, 7)), (file, 8, "truncated")]
    assert trace_line(release, file, 3)[0].columns == {"url": "https://example.com/2"}


@pytest.mark.parametrize("compressed", [False, True])
def test_a_crawl_that_is_cut_anywhere_within_a_record_is_an_error(tmp_path, compressed):
    from molecule_assets.reading.files.layout import detect_layout
    from molecule_assets.reading.files.limits import UnreadableFile
    from molecule_assets.reading.formats import read_values
    from molecule_assets.recipe.sources import SourceSettings

    record = ("https://example.com/", "response", "200 OK", {"Content-Type": "text/html"}, b"<p>a\r\n\r\nb\n\nc</p>")
    data, path = warc([record] * 2, compressed=compressed), tmp_path / "a.warc"
    path.write_bytes(data)
    settings, whole = SourceSettings("a"), []
    for size in range(20, len(data) + 1):
        try:
            whole.append(len(list(read_values(path, size, detect_layout(path, size, settings), settings))))
        except UnreadableFile as error:
            assert "cut short" in str(error)
    assert whole in ([0, 1, 2], [0, 0, 1, 2])  # the first record ends in a line end of its own, so may lack one


def test_a_missing_extra_is_named(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "resiliparse", None)
    site.recipe(PAGES)
    site.write("site/a.html", page("Text"))
    with pytest.raises(MoleculeError, match=r"\[web\]"):
        site.build()


def test_a_crawler_s_own_records_are_no_documents(site):
    command = b'"--http-user=me" "--http-password=opensesame" "https://example.com/"'
    records = [
        ("https://me:opensesame@example.com/", "response", "200 OK", {"Content-Type": "text/plain"}, b"A page."),
        ("metadata://gnu.org/software/wget/warc/wget_arguments.txt", "resource", None, {}, command),
        ("metadata://gnu.org/software/wget/warc/wget.log", "resource", None, {}, b"Opening WARC file"),
        ("urn:text:https://example.com/", "resource", None, {}, b"A page, once more."),
    ]
    site.write("data/raw/math/a.warc", warc(records, compressed=False))
    site.build()
    assert site.texts() == ["A page."]
    assert [reason for _, _, reason in site.drops()] == ["not_a_page"] * 3
    assert not any(b"opensesame" in data for data in site.files().values())
