// The JavaScript SDK, with its defaults: sdk.js BUCKET
const { Readable } = require('node:stream');
const { GetObjectCommand, PutObjectCommand, S3Client } = require('@aws-sdk/client-s3');
const { getSignedUrl } = require('@aws-sdk/s3-request-presigner');

async function main(Bucket) {
  const s3 = new S3Client({ forcePathStyle: true });
  const Key = 'a b+c/é';
  const Body = Readable.from([Buffer.alloc(100000, 'a'), Buffer.from('0123456789')]);
  await s3.send(new PutObjectCommand({ Bucket, Key, Body, ContentLength: 100010 }));
  const part = await s3.send(new GetObjectCommand({ Bucket, Key, Range: 'bytes=100002-100004' }));
  const whole = await fetch(await getSignedUrl(s3, new GetObjectCommand({ Bucket, Key })));
  console.log(await part.Body.transformToString(), (await whole.text()).length);
}

main(process.argv[2]);
