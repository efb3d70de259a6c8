// Checks keys.js: node vectors.js ../../docs/key-vectors.json

import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { keysOf, partitionOf } from './keys.js'

const vectors = JSON.parse(readFileSync(process.argv[2], 'utf8'))
for (const vector of vectors) {
  const templates = vector.templates ?? [vector.template]
  const keys = () => keysOf(templates, vector.schema, vector.arguments, vector.principal)
  if (vector.refusal) {
    assert.throws(keys, { code: vector.refusal }, vector.case)
    continue
  }
  assert.deepEqual(keys(), vector.keys ?? [vector.key], vector.case)
  for (const [count, partition] of Object.entries(vector.partitions)) {
    assert.equal(partitionOf(vector.key, Number(count)), partition, vector.case)
  }
}
console.log(`${vectors.length} vectors pass`)
