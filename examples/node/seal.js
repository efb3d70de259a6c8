// Seals a call's arguments, by the rules of docs/reference/wire-format.md.

import { Aes128Gcm, CipherSuite, DhkemX25519HkdfSha256, HkdfSha256 } from '@hpke/core'
import { stringify } from 'lossless-json'

const suite = new CipherSuite({ kem: new DhkemX25519HkdfSha256(), kdf: new HkdfSha256(), aead: new Aes128Gcm() })
const bytes = (text, encoding) => Uint8Array.from(Buffer.from(text, encoding)).buffer

/** The call to send in place of this one. `key` is the catalog's `sealing_key`. */
export async function sealed (call, key, namespace) {
  const recipientPublicKey = await suite.kem.deserializePublicKey(bytes(key, 'base64'))
  const info = bytes(`toolrail ${namespace}`)
  const { enc, ct } = await suite.seal({ recipientPublicKey, info }, bytes(stringify(call)))
  const box = Buffer.concat([Buffer.from(enc), Buffer.from(ct)]).toString('base64')
  return { ...call, v: 2, arguments: undefined, sealed: `${key}.${box}` }
}
