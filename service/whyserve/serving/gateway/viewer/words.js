// What the methods, the scores and the numbers are, for a reader who has not met them.

/** @type {Record<string, [string, string]>} The titles are those of the figures. */
export const METHODS = {
  attention: ["Where it looked", "Attention: what each patch adds to the score. The parts add up to it exactly."],
  grad_cam: ["Regions", "Grad-CAM: the broad regions that speak for it. It is quick and coarse."],
  layer_cam: ["Active regions", "LayerCAM: the places whose features speak for it."],
  deeplift: ["Difference from blank", "DeepLIFT: what each pixel adds, compared with a blank image."],
  occlusion: ["Covered up", "Occlusion: how much the score falls when each patch is covered."],
  expected_gradients: ["Pixel by pixel", "Expected gradients: what each pixel adds, compared with reference images."],
  gradient_x_input: ["Contrast that counts", "Gradient times input: each pixel's value, times its effect."],
  saliency: ["Sensitive pixels", "Saliency: where a small change would move the score most."],
};

/** @type {Record<string, string>} */
export const FUSIONS = {
  rbm: "rbm: where the maps agree",
  rbm_metric: "rbm_metric: their agreement, checked on the model",
  rbm_robust: "rbm_robust: a vote among the maps",
  guided: "guided: the mix that the model follows best",
  mean: "mean: their average",
  variance: "variance: their average, less where they differ",
};

/** @type {[keyof Scores, number, string][]} each with the sign of better */
export const SCORES = [
  ["insertion", 1, "Insertion: show only the top pixels. Higher means that they bring the answer back sooner."],
  ["deletion", -1, "Deletion: remove the top pixels. Lower means that the answer goes sooner."],
  ["irof", 1, "IROF: remove whole regions, top ones first. Higher means that the answer goes sooner."],
];
const CLEAR_LEAD = 0.05; // in a map's mean score, over a random map's

/** @param {Attribution} found @returns {[string, string]} its title and meaning */
export function describeMap({ method, weights }) {
  if (weights)
    return ["Combined", `${Object.keys(weights).length} maps made into one, by ${FUSIONS[method] ?? method}.`];
  const [name, ...setting] = method.split(":");
  return METHODS[name] ? [[METHODS[name][0], ...setting].join(" "), METHODS[name][1]] : [method, ""];
}

/**
 * How far to trust a map, in the words of figures/captions.py, and whether that is in the map's favour.
 * @param {Result} result @param {Attribution} found @param {boolean} isBlank @returns {[string, boolean]}
 */
export function trust({ verdict, random_scores: random }, { scores }, isBlank) {
  if (verdict.status === "unreliable")
    return ["Do not rely on the map: it explains an answer that is not reliable.", false];
  if (isBlank) return ["The map is blank: it found nothing in this scan that speaks for the answer.", false];
  if (!scores || !random)
    return ["The map has not been checked against a random one, so take it only as a hint.", false];
  const leads = SCORES.map(([name, sign]) => sign * (scores[name] - random[name]));
  const wins = leads.filter((lead) => lead > 0).length;
  if (wins < 2)
    return ["Do not rely on the map: on this scan, the model follows it no better than a random one.", false];
  if (leads.reduce((sum, lead) => sum + lead) / leads.length < CLEAR_LEAD) {
    return ["Take the map only as a hint: on this scan, the model follows it little better than a random one.", false];
  }
  const checks = `beats a random one in ${wins} of 3 checks`;
  return [`The map ${checks}, so it shows what the model used here, which need not be a lesion.`, true];
}

/** @param {Step} step */
export function describeStep({ stage }) {
  if (stage === "queued") return "Waiting for the server…";
  if (stage === "scores") return "Checking each map against a random one…";
  return METHODS[stage] ? `Making the map “${METHODS[stage][0]}”…` : "Making the other maps…";
}

/** It never rounds to a certainty. @param {number} share */
export const percent = (share) => (share > 0.999 ? ">99.9%" : share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`);

/** A measured value, to four significant digits or to its last whole one. @param {number} value */
export const number = (value) =>
  Math.abs(value) >= 1000 ? Math.round(value).toLocaleString("en") : String(Number(value.toPrecision(4)));

/** A part of a logit or of a value, which may be in any units. @param {number} value */
export function signed(value) {
  const size = Math.abs(value);
  return `${value < 0 ? "−" : "+"}${size >= 1000 ? number(size) : size >= 0.1 ? size.toFixed(2) : Number(size.toPrecision(2))}`;
}

/** The probabilities or the values, by label. @param {Scored} scored */
export const scoresOf = ({ values, probabilities }) => values ?? probabilities ?? {};

/** What is explained by default: the first finding that was found, or else the likeliest. @param {Prediction} prediction */
export const leading = ({ findings, label }) => findings?.[0] ?? label;

/** @param {Concept} concept */
export const conceptName = ({ name, index }) => name ?? `unnamed concept c${index}`;

/** @param {Result} result @param {number} latent */
export function latentTitle(result, latent) {
  const name = result.prediction.latent_names[latent];
  return name === null ? `z${latent}` : `z${latent}: ${name}`;
}
