/** So common that, after a space, each is one token in nearly any vocabulary that covers English. */
export const WORDS: readonly string[] = `
  the of and to in is that for it as was with be by on not he this are or his from at which but have an had they you
  were their one all we can her has there been if more when will would who so no she other its may these what them
  than some him time into only do such my new about out also two any up first could our then most see should me now
  like over after even made your between where many those must people well very how through each work same own way
  much being before life because use under good great make man long state world still both day part here while never
  little against used three without last another might place high found year case come know take small large house
  power point water old again end right number go think order left form since during give home often hand given
  system every among less always general around public group far find need fact set back down just social too off
  few later second once change children line word name land light head side open school city book family mind body
  face night room door table river road field tree paper music story market money food fire air sea`
  .trim()
  .split(/\s+/);
