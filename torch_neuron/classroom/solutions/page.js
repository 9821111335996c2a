// Every number is already on the page. This only chooses which step is shown.
const steps = [...document.querySelectorAll(".step")];
const [back, next] = document.querySelectorAll("nav button");
const slider = document.querySelector("nav input");
let current = 0;

function show(index) {
  const scrolled = steps[current].querySelector(".scroll").scrollLeft;
  current = Math.max(0, Math.min(steps.length - 1, index));
  steps.forEach((step, i) => { step.hidden = i !== current; });
  steps[current].querySelector(".scroll").scrollLeft = scrolled;
  const title = steps[current].dataset.title;
  slider.value = current;
  slider.setAttribute("aria-valuetext", title);
  document.querySelector("nav output").textContent = title;
  back.setAttribute("aria-disabled", current === 0);
  next.setAttribute("aria-disabled", current === steps.length - 1);
}

back.addEventListener("click", () => show(current - 1));
next.addEventListener("click", () => show(current + 1));
slider.addEventListener("input", () => show(Number(slider.value)));
document.addEventListener("keydown", (event) => {
  const moves = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: steps.length - 1 };
  const isShortcut = event.altKey || event.ctrlKey || event.metaKey;
  if (event.key in moves && !isShortcut && !event.target.matches?.(".scroll")) {
    event.preventDefault();
    show(moves[event.key]);
  }
});

document.querySelector("nav").hidden = false;
show(steps.findIndex((step) => "#" + step.id === location.hash));
