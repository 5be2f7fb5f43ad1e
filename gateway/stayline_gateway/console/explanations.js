// Why a reply has failed, for the codes whose own messages are written for developers.

const EXPLANATIONS = {
  engine_timeout: "The model did not answer in time. It may be overloaded, or its server may hang.",
  backend_timeout: "The model's server did not answer in time.",
  backend_unreachable: "The model's server cannot be reached.",
};

export function explain({ code, message }) {
  return EXPLANATIONS[code] ?? message ?? code;
}
