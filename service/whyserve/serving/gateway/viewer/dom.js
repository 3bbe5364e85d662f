// Labels, names and messages reach the page through these, and so only ever as text.

export const byId = (id) => document.getElementById(id);

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

export const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);

export const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const percent = (share) => `${(100 * share).toFixed(1)}%`;

export function latentTitle(result, latent) {
  const name = result.prediction.latent_names[latent];
  return name === null ? `z${latent}` : `z${latent}: ${name}`;
}

const MOST_CLASSES = 10;

// The likeliest classes, and always `kept`, in the model's own order.
export function likeliest(chances, kept = -1) {
  const ranked = [...chances.keys()].sort((a, b) => (b === kept) - (a === kept) || chances[b] - chances[a]);
  return ranked.slice(0, MOST_CLASSES).sort((a, b) => a - b);
}

export function showBars(parent, labels, chances) {
  const rows = likeliest(chances).flatMap((at) => [
    html("span", {}, labels[at]),
    html("meter", { value: chances[at], "aria-label": labels[at] }),
    html("span", {}, percent(chances[at])),
  ]);
  parent.replaceChildren(...rows);
}
