"""Drives headless Chromium and Firefox, with the standard library alone."""

import json
import os
import select
import socket
import subprocess

from recording import wait_until

CHROMIUM_FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update", "--hide-scrollbars",
    "--disable-smooth-scrolling", "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe"]
# With no names to look up and no addresses of its own to try, it reaches nothing.
FIREFOX_PREFERENCES = {
    "marionette.port": 0, "network.dns.disabled": True, "network.trr.mode": 5,
    "network.proxy.type": 0, "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False, "general.smoothScroll": False,
    "fission.autostart": False, "dom.ipc.processPrelaunch.enabled": False}
TIMEOUT_SECONDS = 120
# The code that Windows gives each key, which Chromium wants, and WebDriver's character for it.
KEYS = {"Tab": (9, "\ue004"), "Enter": (13, "\ue006"), "Escape": (27, "\ue00c"),
        "End": (35, "\ue010"), "Home": (36, "\ue011"), "ArrowLeft": (37, "\ue012"),
        "ArrowUp": (38, "\ue013"), "ArrowRight": (39, "\ue014"), "ArrowDown": (40, "\ue015")}


class Browser:
    """One tab, used as a person would: input goes through the browser, to what is on the screen."""

    def each(self, selector, expression="e.textContent"):
        """The expression's value for each element `e` that the selector finds."""
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})].map((e) => {expression})")

    def one(self, selector, expression="e.textContent"):
        (value,) = self.each(selector, expression)
        return value

    def middle_of(self, selector, text=None):
        """Scrolls to the first such element, or the first with that text."""
        return self.evaluate(f"""(() => {{
            const text = {json.dumps(text)};
            const e = [...document.querySelectorAll({json.dumps(selector)})].find(
                (e) => text === null || e.textContent === text);
            e.scrollIntoView({{block: 'center', inline: 'center'}});
            const box = e.getBoundingClientRect();
            return [Math.floor(box.x + box.width / 2), Math.floor(box.y + box.height / 2)];
        }})()""")

    def point_at(self, selector, text=None):
        self._mouse(*self.middle_of(selector, text), click=False)

    def click(self, selector, text=None):
        self._mouse(*self.middle_of(selector, text), click=True)

    def back(self):
        """To an earlier view of the same page."""
        before = self.address()
        self.evaluate("history.back()")
        wait_until(lambda: self.address() != before)

    def address(self):
        return self.evaluate("location.href")


class Chromium(Browser):
    """Through its DevTools pipe. `problems` and `requests` grow until they are cleared."""

    def __init__(self, program, profile):
        flags = CHROMIUM_FLAGS + [f"--user-data-dir={profile}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")  # Chromium does not start as root with its sandbox.
        # Chromium reads commands from descriptor 3 and answers on 4.
        self._process = subprocess.Popen(
            ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *flags],
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        self._unread = b""
        self._last_id = 0
        self._session = None
        self._loaded = False
        self.problems = []
        self.requests = []
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)["sessionId"]
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")
        self.resize(1280, 900)

    def close(self):
        self._process.stdin.close()
        try:
            self._process.wait(TIMEOUT_SECONDS)
        finally:
            self._process.kill()
            self._process.stdout.close()

    def call(self, method, **params):
        self._last_id += 1
        message = {"id": self._last_id, "method": method, "params": params}
        if self._session:
            message["sessionId"] = self._session
        self._process.stdin.write(json.dumps(message).encode() + b"\0")
        while (answer := self._receive()).get("id") != self._last_id:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def _receive(self):
        while b"\0" not in self._unread:
            assert select.select([self._process.stdout], [], [], TIMEOUT_SECONDS)[0], "no answer"
            more = self._process.stdout.read(1 << 20)
            assert more, "Chromium has exited"
            self._unread += more
        text, self._unread = self._unread.split(b"\0", 1)
        message = json.loads(text)
        method = message.get("method")
        if method in ("Runtime.exceptionThrown", "Runtime.consoleAPICalled", "Log.entryAdded"):
            self.problems.append(message["params"])
        elif method == "Network.requestWillBeSent":
            self.requests.append(message["params"]["request"]["url"])
        elif method == "Page.loadEventFired":
            self._loaded = True
        return message

    def resize(self, width, height):
        self.call("Emulation.setDeviceMetricsOverride", width=width, height=height,
                  deviceScaleFactor=1, mobile=False)

    def prefer(self, scheme):
        self.call("Emulation.setEmulatedMedia",
                  features=[{"name": "prefers-color-scheme", "value": scheme}])

    def _load(self, method, **params):
        self._loaded = False
        # A change of the part after "#" loads nothing.
        if "loaderId" in self.call(method, **params) or method == "Page.reload":
            while not self._loaded:
                self._receive()

    def open(self, address):
        self._load("Page.navigate", url=address)

    def reload(self):
        self._load("Page.reload")

    def evaluate(self, expression):
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True,
                           awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def _mouse(self, x, y, click):
        self.call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)
        for kind in ("mousePressed", "mouseReleased") if click else ():
            self.call("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)

    def tap(self, selector, text=None):
        x, y = self.middle_of(selector, text)
        self.call("Input.dispatchTouchEvent", type="touchStart", touchPoints=[{"x": x, "y": y}])
        self.call("Input.dispatchTouchEvent", type="touchEnd", touchPoints=[])
        self.evaluate("new Promise(requestAnimationFrame)")  # The click comes after the touch.

    def type(self, text):
        self.call("Input.insertText", text=text)

    def press(self, *keys):
        for key in keys:
            for kind in ("keyDown", "keyUp"):
                self.call("Input.dispatchKeyEvent", type=kind, key=key, code=key,
                          windowsVirtualKeyCode=KEYS[key][0], text="\r" if key == "Enter" else "")


class Firefox(Browser):
    """Through Marionette, on the port of this machine that it says it has taken."""

    def __init__(self, program, profile):
        (profile / "user.js").write_text("".join(
            f"user_pref({json.dumps(name)}, {json.dumps(value)});\n"
            for name, value in FIREFOX_PREFERENCES.items()))
        self._process = subprocess.Popen(
            [program, "--headless", "--marionette", "--no-remote", "--profile", profile],
            env={**os.environ, "HOME": str(profile), "MOZ_CRASHREPORTER_DISABLE": "1"},
            stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            port = profile / "MarionetteActivePort"
            wait_until(lambda: port.exists() and port.read_text(), TIMEOUT_SECONDS)
            with socket.create_connection(("127.0.0.1", int(port.read_text())),
                                          TIMEOUT_SECONDS) as connection:
                self._stream = connection.makefile("rwb")
            self._receive()  # Its greeting.
            self.call("WebDriver:NewSession")
            self.call("WebDriver:SetWindowRect", width=1280, height=980)
        except BaseException:
            self._process.kill()
            raise

    def close(self):
        try:
            self.call("Marionette:Quit", flags=["eForceQuit"])
            self._process.wait(TIMEOUT_SECONDS)
        finally:
            self._process.kill()
            self._stream.close()

    def call(self, method, **params):
        message = json.dumps([0, 1, method, params]).encode()
        self._stream.write(b"%d:%s" % (len(message), message))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, error
        return result

    def _receive(self):
        length = b""
        while (byte := self._stream.read(1)) != b":":
            assert byte, "Firefox has exited"
            length += byte
        return json.loads(self._stream.read(int(length)))

    def open(self, address):
        self.call("WebDriver:Navigate", url=address)

    def reload(self):
        self.call("WebDriver:Refresh")

    def evaluate(self, expression):
        return self.call("WebDriver:ExecuteScript", script=f"return ({expression});")["value"]

    def _act(self, kind, actions):
        self.call("WebDriver:PerformActions",
                  actions=[{"type": kind, "id": kind, "actions": actions}])

    def _mouse(self, x, y, click):
        presses = [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp") if click]
        self._act("pointer", [{"type": "pointerMove", "x": x, "y": y, "duration": 0}, *presses])

    def type(self, text):
        self._act("key", [{"type": kind, "value": letter}
                          for letter in text for kind in ("keyDown", "keyUp")])

    def press(self, *keys):
        self.type("".join(KEYS[key][1] for key in keys))
