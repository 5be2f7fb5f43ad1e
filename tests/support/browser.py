"""Real Chromium on the console."""

import contextlib

from playwright.async_api import async_playwright, expect

from scripts.bootstrap import find_program

expect.set_options(timeout=60_000)


@contextlib.asynccontextmanager
async def chromium(*flags):
    async with async_playwright() as playwright:
        arguments = ["--use-fake-device-for-media-stream", "--disable-background-networking", *flags]
        browser = await playwright.chromium.launch(executable_path=find_program("chromium")[0], args=arguments)
        try:
            yield browser
        finally:
            await browser.close()


@contextlib.asynccontextmanager
async def console(browser, gateway, *, microphone=True, script="", path="", **settings):
    """A page that fails its test if it throws, or asks for anything that is not the gateway's."""
    context = await browser.new_context(permissions=["microphone"] if microphone else [], **settings)
    page, faults = await context.new_page(), []
    page.on("pageerror", faults.append)
    page.on(
        "request",
        lambda request: request.url.removeprefix("blob:").startswith(gateway.http) or faults.append(request.url),
    )
    await page.add_init_script(script or ";")
    await page.goto(gateway.http + path)
    try:
        yield page
    finally:
        print(await page.locator("body").inner_text())
        await context.close()
    assert faults == []


async def type_in(page, text):
    await page.get_by_label("Message").fill(text)
    await page.keyboard.press("Enter")


def lines(page, role):
    return page.locator(f"#transcript .{role} p")
