"""Reads the site that `make docs` has built. The `page` fixture sees that it needs no network."""

from pathlib import Path

from playwright.sync_api import expect

HOME = (Path(__file__).parents[2] / "site/html/index.html").as_uri()


def test_the_home_page_shows_both_pictures(page):
    page.goto(HOME)
    loaded = page.locator("article img").evaluate_all("all => all.map(i => i.naturalWidth > 0)")
    assert loaded == [True, True]


def test_a_name_in_the_tutorial_leads_to_its_docstring(page):
    page.goto(HOME)
    page.locator(".sidebar-tree").get_by_role("link", name="Tutorial").click()
    page.locator("article").get_by_role("link", name="sg.value_and_grad").first.click()
    entry = page.locator("dt:target + dd")
    expect(entry).to_be_in_viewport()
    expect(entry).to_contain_text("has_aux")


def test_search_finds_an_operator(page):
    page.goto(HOME)
    page.locator(".sidebar-search").fill("conv2d_transpose")
    page.keyboard.press("Enter")
    page.locator("#search-results").get_by_role("link", name="sym.conv2d_transpose").click()
    page.wait_for_url("**/symgrad.sym.html*")
    expect(page.locator("dt:target")).to_contain_text("channels")
