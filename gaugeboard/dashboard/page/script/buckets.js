// Fewer points than steps, with no spike lost.

/** How many of the rising `steps` are at most `step`. */
export function countUpTo(steps, step) {
  let [low, high] = [0, steps.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (steps[middle] <= step) low = middle + 1;
    else high = middle;
  }
  return low;
}

export function nearest(steps, step) {
  const after = Math.min(countUpTo(steps, step), steps.length - 1);
  return after > 0 && step - steps[after - 1] <= Math.abs(steps[after] - step) ? after - 1 : after;
}

/** Splits the places from `start` up to `end` into at most `most` stretches. */
export function stretches(start, end, most) {
  const count = Math.min(most, end - start);
  const edge = (n) => start + Math.floor((n * (end - start)) / count);
  return Array.from({ length: count }, (_, n) => [edge(n), edge(n + 1)]);
}

/** The places of each stretch's lowest and highest value, and of its first that is not finite. */
export function extremes(steps, values, [from, to], most) {
  const kept = [];
  for (const [start, end] of stretches(countUpTo(steps, from - 1), countUpTo(steps, to), most)) {
    let [low, high, wrong] = [-1, -1, -1];
    for (let place = start; place < end; place++) {
      const value = values[place];
      if (!Number.isFinite(value)) {
        if (wrong < 0) wrong = place;
        continue;
      }
      if (low < 0 || value < values[low]) low = place;
      if (high < 0 || value > values[high]) high = place;
    }
    kept.push(...[...new Set([low, high, wrong])].filter((p) => p >= 0).sort((a, b) => a - b));
  }
  return kept;
}

/** The mean of the finite values among the last `width`. */
export function smoothed(values, width) {
  const means = new Float64Array(values.length);
  const recent = new Float64Array(width + 1); // sums to the end of the block before
  const counts = new Int32Array(width + 1);
  // By blocks, with no subtraction: a spike of 1e30 would swallow a running sum for good.
  for (let start = 0; start < values.length; start += width) {
    for (let n = width - 1; start > 0 && n >= 0; n--) {
      const value = values[start - width + n];
      recent[n] = recent[n + 1] + (Number.isFinite(value) ? value : 0);
      counts[n] = counts[n + 1] + Number.isFinite(value);
    }
    let [sum, count] = [0, 0];
    for (let n = 0; n < width && start + n < values.length; n++) {
      const value = values[start + n];
      if (Number.isFinite(value)) [sum, count] = [sum + value, count + 1];
      means[start + n] = Number.isFinite(value)
        ? (sum + recent[n + 1]) / (count + counts[n + 1])
        : NaN;
    }
  }
  return means;
}

/** Of buckets with these first and last steps. Each holds until the next. */
export function edges(first, last) {
  const gap = first.length > 1 ? first.at(-1) - last.at(-2) : 1;
  return [...first, last.at(-1) + gap].map((step) => step - 0.5);
}

export const stepsText = (first, last) =>
  first === last ? `step ${first}` : `steps ${first}–${last}`;
