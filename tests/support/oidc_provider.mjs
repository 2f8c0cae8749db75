// node oidc_provider.mjs FOLDER PORT REDIRECT_URI: a real provider, whose sign-in page takes any login as the subject.
import { createRequire } from "node:module";

const [folder, port, redirect] = process.argv.slice(2);
const { default: Provider } = await import(createRequire(`${folder}/`).resolve("oidc-provider"));

new Provider(`http://localhost:${port}`, {
  clients: [{ client_id: "ocx", client_secret: "client-secret", redirect_uris: [redirect] }],
  // Every identity claims the name and the address of one of OCX's people.
  claims: { openid: ["sub", "preferred_username", "email", "email_verified"] },
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, preferred_username: "dev", email: "dev@example.org", email_verified: true }),
  }),
}).listen(port, "127.0.0.1");
