// The half of the ECMAScript datamodel that runs in the engine. See ecmascript.py.
// The value of this file is a function from a request to its answer, both in JSON.
(() => {
  "use strict";
  const global = globalThis;
  // A chart may use any of these names for a variable of its own.
  const { Array, BigInt, Date, Function, InternalError, JSON, Map, Number } = global;
  const { Object, RangeError, Reflect, RegExp, Set, String, Symbol, TypeError } = global;
  const evaluateGlobally = global.eval;

  const active = new Set();
  const system = {};
  const setters = new Map(); // for the names that top-level scripts declare with let or const
  const functions = new Map(); // those that the set-up has made, by where it has put them
  const places = new Map(); // the other way round, and for their prototypes too
  const properties = new Map(); // of those functions, as the set-up has left them
  const setUp = []; // the text of each top-level script and <data>
  const compiled = new Map();
  const loops = [];
  let now, deadline;

  // The environment.

  const hide = (object, name, value) =>
    Object.defineProperty(object, name, { value, writable: true, configurable: true });
  const readOnly = (name) => () => {
    throw new TypeError(`${name} is read-only`);
  };
  for (const name of ["_event", "_sessionid", "_name", "_ioprocessors"]) {
    Object.defineProperty(global, name, { get: () => system[name], set: readOnly(name) });
  }
  hide(global, "In", (id) => active.has(id));
  delete global.performance;

  // Python has the clock, which a test may have stopped.
  function Clock(...values) {
    if (!new.target) return new Date(now).toString();
    return Reflect.construct(Date, values.length ? values : [now], new.target);
  }
  Object.assign(Clock, { prototype: Date.prototype, parse: Date.parse, UTC: Date.UTC });
  Clock.now = () => now;
  global.Date = Date.prototype.constructor = Clock;

  // The time limit cannot interrupt these methods, and an empty array can have any length. The
  // engine also looks at its clock only every few thousand calls, however long each one takes.
  const UNINTERRUPTIBLE = `concat copyWithin fill flat flatMap join reverse shift slice sort splice
    toLocaleString unshift`;
  for (const name of UNINTERRUPTIBLE.split(/\s+/)) {
    const method = Array.prototype[name];
    Array.prototype[name] = function (...values) {
      const isHuge = (each) => typeof each === "object" && each?.length > 2 ** 22;
      if (isHuge(this) || values.some(isHuge)) throw new InternalError("out of memory");
      if (this?.length > 10000 && Date.now() > deadline) throw new InternalError("interrupted");
      return Reflect.apply(method, this, values);
    };
  }

  // Variables.

  function compile(body) {
    if (!compiled.has(body)) compiled.set(body, Function(body));
    return compiled.get(body);
  }
  const evaluate = (expr) => compile(`return (${expr.replace(/[\s;]+$/, "")}\n)`)();
  const valueOf = (source) => ("expr" in source ? evaluate(source.expr) : read(source.value, []));
  const isVariable = (name) => Object.getOwnPropertyDescriptor(global, name)?.enumerable;

  function define(name, value) {
    if (setters.has(name)) setters.get(name)(value);
    else if (isVariable(name)) global[name] = value;
    else Object.defineProperty(hide(global, name, value), name, { enumerable: true });
  }

  function variables() {
    const found = new Map();
    for (const name of Object.keys(global)) {
      try {
        found.set(name, global[name]);
      } catch (error) {
        if (!setters.has(name)) throw error; // or else its script has failed before that line
      }
    }
    return found;
  }

  function noteFunctions(value, place, met, depth) {
    if (Object(value) !== value || met.has(value) || depth > 8) return;
    met.add(value);
    if (typeof value === "function") {
      functions.set(place, value);
      places.set(value, place);
      if (value.prototype) places.set(value.prototype, place);
    }
    const entries = value instanceof Map ? value : Object.entries(value);
    for (const [key, item] of entries) {
      noteFunctions(item, `${place}.${String(key)}`, met, depth + 1);
    }
  }

  // State that functions keep. Each step makes them again, so it would be lost in silence.

  const MEMBERS = String.raw`(?:\.[\w$]+|\[[^\]]*\])*`;
  const CHANGING = String.raw`\+\+|--|(?:[-+*/%&|^?]{0,2}|<<|>>>?)=(?![=>])|
    \.(?:push|pop|shift|unshift|splice|set|add|delete|clear)\(`.replace(/\s/g, "");
  const NAME = String.raw`(?<![\w$.#])[A-Za-z_$][\w$]*(?![\w$])`;
  const CHANGED = RegExp(`(?<=(?:\\+\\+|--) ?)${NAME}|${NAME}(?=${MEMBERS}\\s*(?:${CHANGING}))`, "g");

  function parses(source) {
    return [`(${source})`, `({${source}})`].some((text) => {
      try {
        return Function(text);
      } catch (error) {
        if (isLimit(error)) throw error;
      }
    });
  }

  // The engine cannot list a closure. But its parser can tell what a word is: `@` fits only in a
  // string or a comment, and `name.x` fits anywhere but where the name is declared.
  function changedInClosure(source, sources) {
    let around;
    for (const { 0: name, index } of source.matchAll(CHANGED)) {
      if (name in global || name === "this") continue;
      const beside = sources.filter((each) => each === source || !each.includes(source));
      around ??= beside.reduce((text, each) => text.replace(each, ""), setUp.join("\n"));
      const word = RegExp(`(?<![\\w$.])${name.replaceAll("$", "\\$")}(?![\\w$:])`, "g");
      const isFree = around.match(word) && parses(source.replace(word, "$&.x"));
      if (isFree && !parses(`${source.slice(0, index)}@${source.slice(index)}`)) return name;
    }
  }

  function propertiesOf(made) {
    const own = { ...made, prototype: { ...made.prototype } };
    try {
      return JSON.stringify(write(own, "", new Map(), false));
    } catch (error) {
      if (isLimit(error)) throw error;
    }
  }

  function refuseHiddenState() {
    const sources = [...functions.values()].map(String);
    for (const [place, made] of functions) {
      const refuse = (what) => {
        throw new TypeError(`the function ${place} keeps state in ${what}. Use a global variable.`);
      };
      const text = String(made);
      const name = changedInClosure(text, sources);
      if (name) refuse(`${name}, a variable of its closure`);
      if (text.includes(".#") && !parses(text.replaceAll(".#", ".@"))) refuse("a #private member");
      if (properties.get(made) !== propertiesOf(made)) refuse("a property of its own");
    }
  }

  // Values that cross to Python. `isSent` leaves out what only ECMAScript can read back.

  function write(value, place, met, isSent, depth = 0) {
    const refuse = (what) => {
      throw new TypeError(`${place} is ${what}, which cannot be ${isSent ? "sent" : "stored"}.`);
    };
    switch (typeof value) {
      case "undefined":
        return isSent ? null : ["undefined"];
      case "number":
        if (Object.is(value, -0)) return ["number", "-0"];
        // JSON would write a large one with no point, and Python would take it for an int.
        return -(2 ** 53) <= value && value <= 2 ** 53 ? value : ["number", String(value)];
      case "bigint":
        return [isSent ? "integer" : "bigint", String(value)];
      case "symbol":
        return refuse(String(value));
      case "function":
        if (!isSent && places.has(value)) return ["function", places.get(value)];
        return refuse(isSent ? "a function" : "a function from no top-level <script> or <data>");
    }
    if (value === null || typeof value !== "object") return value;
    if (met.has(value)) return ["same", met.get(value)];
    if (value instanceof Date) return ["date", value.getTime()];
    if (value instanceof RegExp && !isSent) return ["regexp", value.source, value.flags];
    if (depth > 50) refuse("more than 50 levels deep");
    met.set(value, met.size);

    const inner = (item, key) => write(item, `${place}${key}`, met, isSent, depth + 1);
    const items = (all) => Array.from(all, (item, index) => inner(item, `[${index}]`));
    const fields = () => {
      const entries = Object.entries(value).filter(([, item]) => !isSent || item !== undefined);
      return ["dict", ...entries.map(([key, item]) => [key, inner(item, `.${key}`)])];
    };
    const prototype = Object.getPrototypeOf(value);
    if (prototype === Array.prototype) return ["list", ...items(value)];
    if (prototype === Object.prototype || prototype === null) return fields();
    if (prototype === Set.prototype && !isSent) return ["set", ...items(value)];
    if (prototype === Map.prototype && !isSent) return ["map", ...items(value)];
    if (places.has(prototype) && Object.prototype.toString.call(value) === "[object Object]") {
      if (isSent) return fields();
      met.set({}, met.size); // the number of the dict that holds its fields
      return ["instance", places.get(prototype), fields()];
    }
    return refuse(`a ${value.constructor?.name}`);
  }

  function read(node, met) {
    if (!Array.isArray(node)) return node;
    const [tag, ...items] = node;
    const inner = (item) => read(item, met);
    const filled = (value, add, all = items) => {
      met.push(value);
      for (const item of all) add(value, item);
      return value;
    };
    const addField = (object, [key, item]) => {
      const field = { value: inner(item), writable: true, enumerable: true, configurable: true };
      Object.defineProperty(object, key, field);
    };
    const madeAt = (place) => {
      if (functions.has(place)) return functions.get(place);
      throw new TypeError(`it holds the function ${place}, which the chart no longer has.`);
    };
    switch (tag) {
      case "same":
        return met[items[0]];
      case "list":
        return filled([], (list, item) => list.push(inner(item)));
      case "dict":
        return filled({}, addField);
      case "set":
        return filled(new Set(), (set, item) => set.add(inner(item)));
      case "map":
        return filled(new Map(), (map, pair) => map.set(...inner(pair)));
      case "instance":
        met.push(Object.create(madeAt(items[0]).prototype));
        return filled(met.at(-1), addField, items[1].slice(1));
      case "function":
        return madeAt(items[0]);
      case "date":
        return new Date(items[0] ?? NaN);
      case "regexp":
        return new RegExp(...items);
      case "number":
        return Number(items[0]);
      case "bigint":
        return items[0][0] === "-" ? -BigInt(items[0].slice(1)) : BigInt(items[0]);
      case "symbol":
        return Symbol(items[0]);
    }
    return undefined;
  }

  const operations = {
    begin(sessionId, name, processors) {
      Object.values(processors).forEach(Object.freeze);
      Object.assign(system, { _sessionid: sessionId, _name: name });
      system._ioprocessors = Object.freeze(processors);
    },
    isTrue: (expr) => !!evaluate(expr),
    value: (expr) => write(evaluate(expr), expr, new Map(), true),
    describe(expr) {
      const value = evaluate(expr);
      try {
        return typeof value === "object" ? JSON.stringify(value) : String(value);
      } catch {
        return String(value);
      }
    },
    lacks: (name) => !isVariable(name) && !name.startsWith("_"),
    declare(name, source) {
      setUp.push(source.expr);
      define(name, undefined);
      define(name, valueOf(source));
    },
    assign(location, source) {
      compile(`"use strict"; (${location}\n) = arguments[0]`)(valueOf(source));
    },
    foreach(expr, item, index) {
      const array = evaluate(expr);
      if (!Array.isArray(array)) throw new TypeError(`${expr} is not an array`);
      for (const name of index ? [item, index] : [item]) {
        if (/[^\w$\x80-\uffff]/.test(name)) throw new TypeError(`${name} is no variable's name`);
        compile(`var ${name}`);
        if (!isVariable(name)) define(name, undefined);
      }
      return [loops.push([array.slice(), item, index]) - 1, array.length];
    },
    next(loop, position) {
      const [array, item, index] = loops[loop];
      global[item] = array[position];
      if (index) global[index] = position;
      if (position === array.length - 1) delete loops[loop];
    },
    // After "use strict", what `eval` declares with `var` would not be global.
    run: (script) => void evaluateGlobally(`;${script}`),
    runGlobal(script, names, constants) {
      setUp.push(script);
      hide(global, "_expose", (name, get, set) => {
        setters.set(name, set);
        if (constants.includes(name)) set = readOnly(name);
        Object.defineProperty(global, name, { get, set, enumerable: true, configurable: true });
      });
      const exposed = names.map((n) => `_expose("${n}", () => ${n}, (_${n}) => ${n} = _${n});`);
      evaluateGlobally(`${exposed.join("")} delete _expose;${script}`);
    },
    noteFunctions() {
      const met = new Set();
      const all = [...variables()];
      const named = all.filter(([, value]) => typeof value === "function"); // by their own names
      for (const [name, value] of [...named, ...all]) noteFunctions(value, name, met, 0);
      for (const made of functions.values()) properties.set(made, propertiesOf(made));
    },
    variables() {
      refuseHiddenState();
      const met = new Map([[{}, 0]]); // the number of the dict that holds them all
      const stored = [...variables()].filter(([name, value]) => places.get(value) !== name);
      const named = ([name, value]) => [name, write(value, `the variable ${name}`, met, false)];
      return ["dict", ...stored.map(named)];
    },
    restore(node, declared) {
      const stored = read(node, []);
      for (const name of declared) {
        // The interpreter gives an item that a deploy has added its value, from today's variables.
        const isNew = !Object.hasOwn(stored, name) && isVariable(name);
        if (isNew && places.get(global[name]) !== name) Reflect.deleteProperty(global, name);
      }
      for (const [name, value] of Object.entries(stored)) define(name, value);
    },
  };

  // `null` is what the engine throws when it has no memory left for an error.
  const isLimit = (error) =>
    error === null ||
    error instanceof InternalError ||
    (error instanceof RangeError && /call stack|string length|too long/.test(error.message));

  return (request) => {
    // No error of a chart's making may get out: Python would run its toString with no time limit.
    try {
      try {
        const [news, operation, values] = JSON.parse(request);
        now = news.now;
        deadline = Date.now() + 3000 * news.seconds; // with a margin, as this is not CPU time
        if (news.event) system._event = Object.freeze(read(news.event, []));
        for (const id of news.changed ?? []) active.delete(id) || active.add(id);
        return JSON.stringify(["done", operations[operation](...values)]);
      } catch (error) {
        return JSON.stringify([isLimit(error) ? "limit" : "error", String(error)]);
      }
    } catch {
      return '["limit", "out of memory"]';
    }
  };
})();
