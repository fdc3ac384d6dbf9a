// A module hook that hands the class `Vitest`, which the package does not export, to `vitest.cjs`.
export async function load(url, context, nextLoad) {
  const loaded = await nextLoad(url, context);
  if (loaded.format !== "module" || !/\/vitest\/dist\/.*\.m?js$/.test(url)) return loaded;
  const source = Buffer.from(loaded.source).toString();
  if (!/^(class Vitest|(var|let|const) Vitest = class)( Vitest)? \{/m.test(source)) return loaded;
  return { ...loaded, source: `${source}\n;globalThis[Symbol.for("acp-sidecar.vitest")]?.(Vitest);\n` };
}
