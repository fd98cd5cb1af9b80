"""Random SCXML documents. `fuel` bounds every loop, and `trace` records all that happens."""

EVENTS = ["a", "b", "c", "t1", "t2"]


class RandomChart:
    def __init__(self, random):
        self.random = random
        self.ids = []
        trees = [self._tree(0) for _ in range(random.randint(1, 3))]
        self.body = (
            '<datamodel><data id="fuel" expr="40"/><data id="trace" expr="[]"/>'
            '<data id="last"/><data id="handle" expr="\'none\'"/><data id="wait" expr="\'3s\'"/>'
            f"</datamodel>{''.join(map(self._write, trees))}"
            '<final id="end"/>'
        )

    def _tree(self, depth, region=False):
        self.ids.append(name := f"s{len(self.ids)}")
        kinds = ["atomic"] if depth > 1 else ["atomic", "state", "state", "parallel"]
        kind = "state" if region else self.random.choice(kinds)
        if kind == "atomic":
            return "state", name, [], ""
        children = [self._tree(depth + 1, kind == "parallel") for _ in range(2)]
        extra = ""
        if kind == "state":
            self.ids += [f"{name}f", f"{name}h"]
            extra = (
                f'<final id="{name}f"><donedata><param name="n" expr="fuel"/></donedata></final>'
                f'<history id="{name}h" type="{self.random.choice(["shallow", "deep"])}">'
                f'<transition target="{children[1][1]}"/></history>'
            )
        return kind, name, children, extra

    def _write(self, tree):
        tag, name, children, extra = tree
        transitions = "".join(self._transition() for _ in range(self.random.randint(1, 3)))
        initial = f' initial="{children[0][1]}"' if extra else ""
        return (
            f'<{tag} id="{name}"{initial}><onentry>{_trace(repr(name))}{self._content()}</onentry>'
            f"<onexit>{self._content()}</onexit>{transitions}"
            f"{''.join(map(self._write, children))}{extra}</{tag}>"
        )

    def _transition(self):
        choice = self.random.choice
        target = choice([*self.ids, *self.ids, None, None, "end"])
        target = f'target="{target}"' if target else ""
        event = choice([*EVENTS, *EVENTS, "done.state", "error", None])
        trigger = (
            f'event="{event}" cond="fuel > 0"' if event else 'cond="fuel > 0 and fuel % 7 == 0"'
        )
        seen = _trace("_event.name, _event.type")
        if event != "error":  # its data is an exception, which a variable cannot keep
            seen += '<assign location="last" expr="_event.data"/>'
        content = self._content()
        if event == "error" and "missing" in content:  # see test_standard.py
            content = ""
        return (
            f'<transition {trigger} {target}><assign location="fuel" expr="fuel - 1"/>'
            f"{seen if event else ''}{content}</transition>"
        )

    def _content(self):
        event, seconds = self.random.choice(EVENTS), self.random.randint(1, 9)
        send_id = self.random.choice("xy")
        return self.random.choice(
            [
                *[""] * 5,
                f'<raise event="{event}"/>',
                f'<send event="{event}"/>',
                f'<send event="{event}" delay="{seconds}s"><content>{seconds}</content></send>',
                f'<send event="{event}" delay="{seconds}s" id="{send_id}">'
                '<param name="n" expr="fuel"/></send>',
                f'<send event="{event}" delayexpr="wait" idlocation="handle"/>',
                f'<cancel sendid="{send_id}"/>',
                '<cancel sendidexpr="handle"/>',
                '<assign location="fuel" expr="missing"/>',
            ]
        )


def _trace(items):
    return f'<assign location="trace" expr="trace + [{items}]"/>'
