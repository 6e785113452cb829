// Finds the place in a line that was pasted from a kernel log, such as " ? d_alloc+0x1a/0x90 [fs]".

function bareFunction(name) {
  return name.split('.')[0];
}

// Of `labels`, those that `text` asks for. A pasted place gets the closest that there is: that very
// call, else its function, else the function's other copies, such as d_alloc.isra.0.
export function matchingLabels(labels, text) {
  const wanted = text.trim().toLowerCase();
  const tests = [(label) => label.includes(wanted)];
  const pasted = /([\w.$]+)\+0x[0-9a-f]+/.exec(wanted);
  if (pasted !== null) {
    const [place, name] = pasted;
    const functionOf = (label) => label.split(/[ +]/)[0];
    tests.unshift((label) => label.split(' ')[0] === place, (label) => functionOf(label) === name,
        (label) => bareFunction(functionOf(label)) === bareFunction(name));
  }
  for (const test of tests) {
    const found = labels.filter((label) => test(label.toLowerCase()));
    if (found.length > 0) return new Set(found);
  }
  return new Set();
}
