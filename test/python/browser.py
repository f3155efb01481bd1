"""Drives headless Chromium as a person would, over the pipes of its DevTools protocol."""

import json
import os
import subprocess

FLAGS = [
    "--headless",
    "--no-sandbox",  # It cannot start as root with one.
    "--remote-debugging-pipe",
    "--no-first-run",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-features=IsolateSandboxedIframes",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


class Browser:
    def __init__(self, folder, width=1200, height=640):
        # Chromium reads descriptor 3 and writes 4.
        command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 >/dev/null', "sh", *FLAGS]
        self._process = subprocess.Popen(
            [*command, f"--user-data-dir={folder}", "about:blank"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._unread, self._count, self._session, self.events = b"", 0, {}, []
        target = self.send("Target.createTarget", url="about:blank")
        self._session = self.send("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.send(f"{domain}.enable")
        self.send(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=False,
        )

    def close(self):
        self._process.stdin.close()
        self._process.wait(60)

    def _receive(self):
        while b"\0" not in self._unread:
            more = os.read(self._process.stdout.fileno(), 1 << 20)
            assert more, "Chromium has ended; is it installed?"
            self._unread += more
        text, self._unread = self._unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def send(self, method, **params):
        self._count += 1
        message = {"id": self._count, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        self._process.stdin.flush()
        while (answer := self._receive()).get("id") != self._count:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def seen(self, method):
        return [event["params"] for event in self.events if event["method"] == method]

    def open(self, path):
        self.events.clear()
        self.send("Page.navigate", url=path.as_uri())
        while not self.seen("Page.loadEventFired"):
            self._receive()
        self.settle()

    def evaluate(self, expression, **options):
        answer = self.send(
            "Runtime.evaluate",
            expression=expression,
            returnByValue=True,
            awaitPromise=True,
            **options,
        )
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def settle(self):
        self.evaluate("new Promise(r => requestAnimationFrame(() => requestAnimationFrame(r)))")

    def text(self, selector):
        return self.evaluate(f"document.querySelector({selector!r}).innerText")

    def box(self, selector):
        return self.evaluate(
            f"document.querySelector({selector!r}).getBoundingClientRect().toJSON()"
        )

    def mouse(self, kind, x, y, **params):
        self.send("Input.dispatchMouseEvent", type=kind, x=x, y=y, **params)
        self.settle()

    def hover(self, x, y):
        self.mouse("mouseMoved", x, y)

    def scroll(self, x, y, pixels):
        self.mouse("mouseWheel", x, y, deltaX=0, deltaY=pixels)

    def drag(self, start, end):
        self.mouse("mousePressed", *start, button="left", clickCount=1)
        self.mouse("mouseMoved", *end, button="left", buttons=1)
        self.mouse("mouseReleased", *end, button="left", clickCount=1)

    def click(self, x, y):
        self.drag((x, y), (x, y))

    def click_on(self, selector):
        box = self.box(selector)
        self.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)

    def type(self, text):
        self.send("Input.insertText", text=text)
        self.settle()

    def complaints(self):
        """Exceptions, and what the browser itself objected to."""
        return self.seen("Runtime.exceptionThrown") + self.seen("Log.entryAdded")
