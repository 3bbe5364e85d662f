// What the methods and the scores are, for a reader who has not met them.

/** @type {Record<string, [string, string]>} */
const METHODS = {
  attention: ["Where it looked", "Attention: what each patch adds to the score. The parts add up to it exactly."],
  grad_cam: ["Regions", "Grad-CAM: the broad regions that speak for it. It is quick and coarse."],
  deeplift: ["Difference from blank", "DeepLIFT: what each pixel adds, compared with a blank image."],
  occlusion: ["Covered up", "Occlusion: how much the score falls when each patch is covered."],
  expected_gradients: ["Pixel by pixel", "Expected gradients: what each pixel adds, compared with reference images."],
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

/** @param {Attribution} found @returns {[string, string]} its title and meaning */
export function describeMap({ method, weights }) {
  if (weights)
    return ["Combined", `${Object.keys(weights).length} maps made into one, by ${FUSIONS[method] ?? method}.`];
  return METHODS[method] ?? [method, ""];
}

/** @param {Step} step */
export function describeStep({ stage }) {
  if (stage === "queued") return "Waiting for the server…";
  if (stage === "scores") return "Checking each map against a random one…";
  return METHODS[stage] ? `Making the map “${METHODS[stage][0]}”…` : "Making the other maps…";
}

/** @type {[keyof Scores, number, string][]} each with the sign of better */
export const SCORES = [
  ["insertion", 1, "Insertion: show only the top pixels. Higher means that they bring the class back sooner."],
  ["deletion", -1, "Deletion: remove the top pixels. Lower means that the class goes sooner."],
  ["irof", 1, "IROF: remove whole regions, top ones first. Higher means that the class goes sooner."],
];

/** It never rounds to a certainty. @param {number} share */
export const percent = (share) => (share > 0.999 ? ">99.9%" : share < 0.001 ? "<0.1%" : `${(100 * share).toFixed(1)}%`);

/** What is explained by default: the first finding that was found, or else the likeliest. @param {Prediction} prediction */
export const leading = ({ findings, label }) => findings?.[0] ?? label;

/** @param {Result} result @param {number} latent */
export function latentTitle(result, latent) {
  const name = result.prediction.latent_names[latent];
  return name === null ? `z${latent}` : `z${latent}: ${name}`;
}
