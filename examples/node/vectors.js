// Checks keys.js: node vectors.js ../../docs/key-vectors.json

import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { keyOf, partitionOf } from './keys.js'

const vectors = JSON.parse(readFileSync(process.argv[2], 'utf8'))
for (const vector of vectors) {
  const key = () => keyOf(vector.template, vector.schema, vector.arguments, vector.principal)
  if (vector.refusal) {
    assert.throws(key, { code: vector.refusal }, vector.case)
    continue
  }
  assert.equal(key(), vector.key, vector.case)
  for (const [count, partition] of Object.entries(vector.partitions)) {
    assert.equal(partitionOf(vector.key, Number(count)), partition, vector.case)
  }
}
console.log(`${vectors.length} vectors pass`)
