"""The algorithm of the SCXML standard (appendix D), for charts whose content only leaves a trace.

It shares no code with python-statemachine, so that a stored machine can be checked against it.
"""

from xml.etree.ElementTree import Element, SubElement, tostring

EVENTS = ["a", "b", "c"]
STATES = ("state", "parallel", "final")


def children(node):
    return [child for child in node if child.tag in STATES]


class Standard:
    def __init__(self, root):
        self.root, self.trace, self.active, self.history, self.queue = root, [], set(), {}, []
        self.order = list(root.iter()).index
        self.parent = {child: node for node in root.iter() for child in node}
        self.by_id = {node.get("id"): node for node in root.iter() if node.get("id")}
        self.enter([(self.default_targets(root), root)])
        self.settle()

    @property
    def states(self):
        return {state.get("id") for state in self.active}

    def send(self, event):
        self.queue.append(event)
        self.settle()

    def settle(self):
        while self.queue:
            transitions = self.select(self.queue.pop(0))
            leaving = set().union(*map(self.exit_set, transitions))
            for state in leaving:
                for history in state.findall("history"):
                    below = [each for each in self.active if state in self.ancestors(each)]
                    deep = [each for each in below if not children(each)]
                    shallow = [each for each in below if self.parent[each] is state]
                    self.history[history] = deep if history.get("type") == "deep" else shallow
            for state in sorted(leaving, key=self.order, reverse=True):
                self.run(state.find("onexit"))
                self.active.remove(state)
            for each in transitions:
                self.run(each)
            self.enter([(self.targets(t), self.domain(t)) for t in transitions if self.targets(t)])

    def select(self, event):
        chosen = []
        for leaf in sorted((s for s in self.active if not children(s)), key=self.order):
            offered = [t for s in [leaf, *self.ancestors(leaf)] for t in s.findall("transition")]
            new = next((t for t in offered if f"{event}.".startswith(t.get("event") + ".")), None)
            if new is None or new in chosen:
                continue
            rivals = [t for t in chosen if self.exit_set(t) & self.exit_set(new)]
            if all(self.parent[t] in self.ancestors(self.parent[new]) for t in rivals):
                chosen = [t for t in chosen if t not in rivals] + [new]
        return chosen

    def enter(self, moves):
        entering, extra = set(), {}

        def add(targets, top):
            for target in targets:
                add_below(target)
            for target in self.resolved(targets):
                for state in self.ancestors(target):
                    if state is top:
                        break
                    entering.add(state)
                    add_regions(state)

        def add_below(state):
            if state.tag == "history":
                if state not in self.history:
                    extra.setdefault(self.parent[state], {})[2] = state[0]
                add(self.history.get(state) or self.targets(state[0]), self.parent[state])
                return
            entering.add(state)
            if state.tag == "state" and children(state):
                extra.setdefault(state, {})[1] = state.find("initial/transition")
                add(self.default_targets(state), state)
            add_regions(state)

        def add_regions(state):
            for region in children(state) if state.tag == "parallel" else ():
                if not any(region in self.ancestors(each) for each in entering):
                    add_below(region)

        for targets, top in moves:
            add(targets, top)
        for state in sorted(entering, key=self.order):
            self.active.add(state)
            self.run(state.find("onentry"))
            for _, content in sorted(extra.get(state, {}).items()):
                self.run(content)
            if state.tag == "final":
                parent, above = self.ancestors(state)[:2]
                self.queue.append(f"done.state.{parent.get('id')}")
                if above.tag == "parallel" and self.is_done(above):
                    self.queue.append(f"done.state.{above.get('id')}")

    def is_done(self, state):
        if state.tag == "parallel":
            return all(map(self.is_done, children(state)))
        return any(child in self.active for child in state.findall("final"))

    def exit_set(self, transition):
        domain = self.domain(transition) if self.targets(transition) else None
        return {state for state in self.active if domain in self.ancestors(state)}

    def domain(self, transition):
        source, targets = self.parent[transition], self.resolved(self.targets(transition))
        own = [source] if transition.get("type") == "internal" else []
        return next(
            state
            for state in own + self.ancestors(source)
            if state.tag != "parallel" and all(state in self.ancestors(t) for t in targets)
        )

    def resolved(self, targets):
        return [
            state
            for t in targets
            for state in ([t] if t.tag != "history" else self.history.get(t) or self.targets(t[0]))
        ]

    def default_targets(self, state):
        if (initial := state.find("initial/transition")) is not None:
            return self.targets(initial)
        return self.targets(state, "initial") or children(state)[:1]

    def targets(self, node, attribute="target"):
        return [self.by_id[each] for each in node.get(attribute, "").split()]

    def ancestors(self, node):
        return (
            [self.parent[node], *self.ancestors(self.parent[node])] if node in self.parent else []
        )

    def run(self, content):
        if content is not None:
            self.trace += [each.get("expr").split("'")[1] for each in content.findall("assign")]


def random_chart(random):
    """The root element of a chart with every kind of state, in any order."""
    root, numbers = Element("scxml"), iter(range(10_000))

    def traced(parent, tag, **attributes):
        element = SubElement(parent, tag, attributes)
        mark = f"{tag} {next(numbers)} of {parent.get('id')}"
        SubElement(element, "assign", location="trace", expr=f"trace + ['{mark}']")
        return element

    def grow(parent, depth):
        tags = ["state", "state", "parallel"] if depth < 3 else ["state"]
        if parent.tag == "state":
            tags.append("final")
        for _ in range(2):
            state = SubElement(parent, random.choice(tags), id=f"s{next(numbers)}")
            traced(state, "onentry")
            traced(state, "onexit")
            if state.tag == "parallel" or (state.tag == "state" and depth < 3 * random.random()):
                grow(state, depth + 1)

    def one_below(node):
        """A state, or one in each region of a parallel state."""
        state = random.choice([each for each in node.iter() if each.tag in STATES and each != node])
        if state.tag == "parallel" and random.random() < 0.5:
            leaves = [[s for s in region.iter() if s.tag in STATES] for region in children(state)]
            return " ".join(random.choice(each).get("id") for each in leaves)
        return state.get("id")

    grow(root, 0)
    states = [each for each in root.iter() if each.tag in ("state", "parallel")]
    for state in filter(children, states):
        history = SubElement(state, "history", id=f"h{next(numbers)}")
        history.set("type", random.choice(["shallow", "deep"]))
        traced(history, "transition", target=one_below(state))
        if state.tag == "state" and (way := random.randrange(3)):
            if way == 1:
                state.set("initial", one_below(state))
            else:
                traced(SubElement(state, "initial"), "transition", target=one_below(state))
    if random.random() < 0.5:
        root.set("initial", one_below(root))
    for state in states:
        outside = [h.get("id") for h in root.iter("history") if h not in list(state.iter())]
        for event in random.sample(EVENTS, random.randint(0, 2)):
            target = random.choice(["", one_below(root), one_below(root), *outside[-1:]])
            kind = random.choice(["internal", "external"])
            traced(state, "transition", event=event, target=target, type=kind)
        if children(state):
            traced(state, "transition", event="done.state")
    SubElement(SubElement(root, "datamodel"), "data", id="trace", expr="[]")
    return root


def write(root, path):
    path.write_bytes(tostring(root))
    return path
