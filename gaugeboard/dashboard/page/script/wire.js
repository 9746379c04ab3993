// Reads what wire.py writes.

function bytesOf(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let i = 0; i < binary.length; i++) bytes[i] = binary.charCodeAt(i);
  return bytes;
}

function stepsOf(gaps) {
  const steps = [];
  let step = 0;
  for (let i = 0; i < gaps.length; i += 2) {
    for (let n = 0; n < gaps[i + 1]; n++) {
      step += gaps[i];
      steps.push(step);
    }
  }
  return Float64Array.from(steps);
}

export function parse(text) {
  return JSON.parse(text, (_, value) => {
    if (value?.$f4 !== undefined) return new Float32Array(bytesOf(value.$f4).buffer);
    if (value?.$f8 !== undefined) return new Float64Array(bytesOf(value.$f8).buffer);
    return value?.$gaps ? stepsOf(value.$gaps) : value;
  });
}

export async function unpack(text) {
  const stream = new Blob([bytesOf(text)]).stream().pipeThrough(new DecompressionStream("gzip"));
  return parse(await new Response(stream).text());
}
