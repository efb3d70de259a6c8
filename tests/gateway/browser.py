"""Headless Chromium on the console."""

import contextlib
import os
import shutil

import pytest
from playwright.async_api import async_playwright

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")

# .ci/run sets CI, so there a missing browser is a failure.
needs_browser = pytest.mark.skipif(
    not (CHROMIUM or os.environ.get("CI")), reason="Chromium is not on PATH"
)


@contextlib.asynccontextmanager
async def browsing(url, **options):
    """A page. Its `faults` are what the browser reports, such as a breach of the policy."""
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-quic"]
        )
        page = await browser.new_page(base_url=url, **options)
        page.faults = []
        page.on("console", lambda message: page.faults.append(message.text))
        page.on("request", lambda sent: sent.url.startswith(url) or page.faults.append(sent.url))
        yield page
        await browser.close()


async def log_in(page, token):
    await page.get_by_label("API key").fill(token)
    await page.keyboard.press("Enter")
    await page.get_by_role("navigation").wait_for()
