"""Using the dashboard in a browser."""

SLOW = {"timeout": 120_000}
REWARD = "document.querySelector('#charts [data-chart=reward]')"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).locator("visible=true").first.click()


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def upload(page, button, *files):
    with page.expect_file_chooser() as chooser:
        press(page, button)
    chooser.value.set_files(files)


def name_env(page, name):
    page.get_by_label("An environment").check()
    page.locator("#setting-env input").fill(name)
    page.keyboard.press("Enter")


def select(page, name, label):
    page.locator(f"select[name={name}]").locator("visible=true").select_option(label=label)


def click_point(page, chart, number):
    (plot := page.locator(f"#charts [data-chart={chart}]")).scroll_into_view_if_needed()
    plot.locator(".point").nth(number).click(force=True, delay=100)


def fill(page, name, value):
    page.get_by_label(name).locator("visible=true").first.fill(str(value))


def pick(page, element, option):
    page.locator(f"{element} input").click()
    page.locator(element).get_by_role("option", name=option, exact=True).click()


def points(page, at_least, chart=REWARD):
    count = f"{chart}?.data?.at(-1).y.length"
    return page.wait_for_function(f"{count} >= {at_least} && {count}", **SLOW).json_value()


def fill_settings(page, settings):
    if not page.locator("#setting-steps").is_visible():
        page.get_by_role("button", name="More settings").click()
    for name, value in settings.items():
        if name in ("device", "precision", "warm_start"):
            pick(page, f"#setting-{name}", value)
        else:
            page.locator(f"#setting-{name} input").fill(str(value))
