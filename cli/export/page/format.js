// Spells numbers as kmem-report does.

// toFixed rounds an exact half up, and C rounds it to the even digit: 1,280 bytes are 1.2 KiB.
function oneDecimal(value) {
  return (value % 0.5 === 0.25 && value % 1 < 0.5 ? value - 0.05 : value).toFixed(1);
}

export function formatCount(count) {
  return count.toLocaleString('en-US');
}

export function counted(count, thing) {
  return `${formatCount(count)} ${thing}${count === 1 ? '' : 's'}`;
}

export function formatBytes(bytes) {
  if (bytes === null) return 'unknown';
  if (bytes < 0) return `-${formatBytes(-bytes)}`;
  if (bytes < 1024) return `${bytes} B`;
  let value = bytes / 1024;
  let unit = 0;
  for (; value >= 1023.95; unit++) value /= 1024;
  return `${oneDecimal(value)} ${['KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB'][unit]}`;
}

// `error` is that of an estimate from samples, and 0 for an exact figure.
export function formatEstimate(bytes, error) {
  return formatBytes(bytes) + (error > 0 ? ` ± ${formatBytes(error)}` : '');
}

export function formatShare(part, whole) {
  const percent = 100 * part / whole;
  return part > 0 && percent < 0.05 ? 'under 0.1%' : `${oneDecimal(percent)}%`;
}

// Seconds on the capture's clock, from a BigInt of nanoseconds.
export function formatClock(time, decimals = 9) {
  const digits = String(time).padStart(10, '0');
  return digits.slice(0, -9) + (decimals > 0 ? `.${digits.slice(-9).slice(0, decimals)}` : '');
}

// The [nanoseconds, name] of the unit that suits a span.
export function spanUnit(span) {
  const units = [[86400e9, 'd'], [3600e9, 'h'], [60e9, 'min']];
  return units.find(([unit]) => span >= 3 * unit) || [1e9, 's'];
}

export function formatSpan(span, [unit, name] = spanUnit(span)) {
  return `${Number((span / unit).toPrecision(3))} ${name}`;
}

export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
