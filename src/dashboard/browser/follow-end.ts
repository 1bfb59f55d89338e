/** A reader who is within this many pixels of the end is at it. */
const MARGIN = 24;

/**
 * Keeps `scroller` at its end, whether `content` grows or the scroller shrinks, until the reader scrolls up. Returns
 * the way to go back to the end.
 */
export function followEnd(scroller: HTMLElement, content: HTMLElement): () => void {
  let isFollowing = true;
  let lastTop = 0;
  const toEnd = (): void => {
    isFollowing = true;
    scroller.scrollTop = scroller.scrollHeight;
    lastTop = scroller.scrollTop;
  };
  const noteScroll = (): void => {
    const { scrollTop, scrollHeight, clientHeight } = scroller;
    if (scrollHeight - scrollTop - clientHeight < MARGIN) isFollowing = true;
    else if (scrollTop < lastTop - MARGIN) isFollowing = false;
    // Small steps up add up.
    lastTop = isFollowing ? Math.min(Math.max(lastTop, scrollTop), scrollHeight - clientHeight) : scrollTop;
  };
  scroller.addEventListener("scroll", noteScroll);
  const sizes = new ResizeObserver(() => {
    noteScroll();
    if (isFollowing) toEnd();
  });
  sizes.observe(scroller);
  sizes.observe(content);
  return toEnd;
}
